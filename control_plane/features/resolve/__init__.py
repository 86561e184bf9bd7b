"""The control plane's part in Resolve: vectors, learned intents and catalog care."""
