"""`reach.run`: a model's Python, run in a sandbox whose only way out is the agent's own calls."""
