"""Whether Redis and the audit database are set up so that the guarantees can be kept."""
