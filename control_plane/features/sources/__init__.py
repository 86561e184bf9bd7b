"""Where events come from: webhooks, and the streams and polls that one replica keeps open.

A stream or a poll is a module named for its connector's kind, with one function, `listen`, which runs until it fails.
"""
