"""Everyday tasks on a real Gitea and PostgreSQL, done over MCP by a scripted model."""
