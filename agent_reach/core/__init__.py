"""Decisions with no I/O. Nothing here imports gRPC, Redis or an HTTP client."""
