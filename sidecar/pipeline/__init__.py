"""The base types of the one path that every call takes, and the runner that leads into it."""
