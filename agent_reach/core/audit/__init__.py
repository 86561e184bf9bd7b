"""Audit records: their format, what they capture and mask, and how they are shown to people."""
