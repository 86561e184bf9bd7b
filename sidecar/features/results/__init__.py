"""What a caller gets back: the allowlist, the context gate, refs and `reach.fetch`."""
