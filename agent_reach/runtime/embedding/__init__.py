"""Models that turn text into vectors. The control plane and `reach eval` load one; a sidecar never does."""
