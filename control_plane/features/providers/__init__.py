"""The processes that provide capabilities: their registration, their streams, and calls to them from any replica."""
