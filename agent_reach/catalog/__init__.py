"""The catalog's model, and the reading of its files. The checks that span features are in `validation`."""
