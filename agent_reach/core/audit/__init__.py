"""The audit record, as sidecars send it and the control plane stores it."""
