"""From a gRPC server or a descriptor set to a draft catalog."""
