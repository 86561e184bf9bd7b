"""Unary methods of a gRPC server."""
