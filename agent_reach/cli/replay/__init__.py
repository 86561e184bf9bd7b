"""Recorded calls, run again under an edited catalog."""
