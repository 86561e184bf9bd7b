"""Policy: which capabilities an agent may call, and with which values."""
