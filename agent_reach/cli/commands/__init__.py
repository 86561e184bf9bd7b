"""One module for each group of commands, and the options, output and control plane access that they share.

Every start of `reach` imports all of them, so a command imports a slow library inside its function.
"""
