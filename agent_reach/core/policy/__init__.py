"""Policy: which capabilities an agent may call, with which values, for which end user, and with whose approval."""
