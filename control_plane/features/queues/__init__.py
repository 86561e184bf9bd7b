"""Durable queues on Redis Streams, which know nothing of where their messages come from."""
