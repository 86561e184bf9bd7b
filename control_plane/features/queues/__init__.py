"""Durable queues on Redis Streams, one for each subscription and each mailbox."""
