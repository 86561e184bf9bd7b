"""Messages between agents, and the state that a run's agents share."""
