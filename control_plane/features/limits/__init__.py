"""Global rate limits and budgets, leased to sidecars."""
