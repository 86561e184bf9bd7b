"""Looks for what would keep calls from working, and says how to fix it. It changes nothing."""
