"""Actions, which must never happen twice."""
