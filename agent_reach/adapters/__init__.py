"""Tools for model APIs and agent frameworks. A module imports no framework but its own."""
