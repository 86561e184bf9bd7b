"""Rate limits, budgets and concurrency, as a sidecar enforces them."""
