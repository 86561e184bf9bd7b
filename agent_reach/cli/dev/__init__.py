"""Everything on one machine: Redis, the control plane and a sidecar for each agent, as child processes."""
