"""Calls that choose among requests or make several: variants, pages and batches."""
