"""At-most-once actions: their states, their duplicates, and their stored outcomes."""
