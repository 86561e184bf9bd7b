"""Both ends of work between agents: the way in for this agent's functions, and calls to other agents'."""
