"""Keeps whole results for `reach.fetch`."""
