"""Retries, circuit breakers, and when a cached result is stale."""
