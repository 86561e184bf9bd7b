"""I/O that several programs share: servers, settings, TLS, tokens, embedding, memory for calls, off-loading."""
