"""I/O that several programs share: servers, settings, TLS, tokens, embedding, and off-loading long work."""
