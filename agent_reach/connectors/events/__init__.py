"""Connectors as sources of events: their requests, webhook signatures, and server-sent events."""
