"""Limits on calls: rates, budgets and quotas, the leases on them, loops, and a reply's memory footprint."""
