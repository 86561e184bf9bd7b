"""The decisions behind actions and approvals, with no I/O."""
