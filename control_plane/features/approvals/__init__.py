"""Requests for a person's approval, and their decisions."""
