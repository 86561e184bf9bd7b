"""Ranks capabilities against an intent. The embedding models are in `runtime.embedding`."""
