"""Workflows and rollbacks: their records, and the decisions about them."""
