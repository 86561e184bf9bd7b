"""NATS servers: request and reply, publishing, and subscriptions."""
