"""Hands stored events to sidecars, and shows operators those that could not be delivered."""
