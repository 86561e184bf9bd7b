"""The web console: server-rendered pages over the RPCs that `reach` calls."""
