"""Notes what each run receives, and holds the calls that untrusted content may have steered."""
