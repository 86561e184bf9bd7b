"""A call's parameters: read, mended, and checked against a JSON Schema, alike in a sidecar and in a fake.

Only `reading` works without jsonschema-rs, which the SDK has as its `testing` extra.
"""
