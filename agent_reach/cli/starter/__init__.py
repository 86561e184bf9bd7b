"""The first catalog of a project: a working example, or an imported API."""
