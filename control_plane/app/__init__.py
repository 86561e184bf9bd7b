"""The wiring: builds the shared parts, and hands each feature those that it uses."""
