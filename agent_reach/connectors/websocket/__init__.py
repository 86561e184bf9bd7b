"""WebSocket servers: request and reply, and subscriptions."""
