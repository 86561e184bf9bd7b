"""Spans and metrics for calls."""
