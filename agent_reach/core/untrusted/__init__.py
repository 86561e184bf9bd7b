"""The rule for runs that have received untrusted content."""
