"""The result cache, and what keeps it fresh."""
