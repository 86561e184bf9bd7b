"""Subscribe: policy, the allowlist and backpressure, between an agent and its stored events."""
