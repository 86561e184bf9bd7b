"""The versioned catalog, and the pauses that override it."""
