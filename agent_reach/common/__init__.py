"""What the SDK shares with everything else. It depends on nothing but the stubs, msgspec and protobuf."""
