"""Connectors: each way of reaching an upstream, behind the interface in `base`, and what they share."""
