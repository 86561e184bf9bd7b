"""Decisions with no I/O: policy, parameters, limits, resilience, results, actions, workflows, search and audit."""
