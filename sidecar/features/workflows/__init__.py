"""Runs workflows and rollbacks, and records how to undo actions."""
