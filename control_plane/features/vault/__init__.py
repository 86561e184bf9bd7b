"""Credentials: read here, and sent only to the sidecars that need them."""
