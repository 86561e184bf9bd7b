"""Global limits: which ones a call must fit, and the leases through which a sidecar uses them."""
