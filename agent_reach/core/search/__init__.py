"""Ranks capabilities against an intent. Nothing here does I/O or holds a model."""
