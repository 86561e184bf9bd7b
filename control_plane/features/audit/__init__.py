"""The record of every call, in SQL."""
