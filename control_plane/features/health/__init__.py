"""Health probes, made once for the whole fleet."""
