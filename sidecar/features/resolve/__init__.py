"""Resolve: from an intent to the capabilities that fit it. Nothing heavy is loaded until the first intent."""
