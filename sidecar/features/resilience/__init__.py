"""Retries, circuit breakers, health and fallbacks."""
