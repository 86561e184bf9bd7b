"""What the agent calls: the gRPC service and the MCP endpoint."""
