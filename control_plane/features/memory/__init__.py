"""Shares Redis's memory between agents and queues."""
