"""What the SDK shares with the servers and the commands. It ships in the SDK, so it imports only itself and `v1`."""
