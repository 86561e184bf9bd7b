"""Importers: each turns another format's description of a system into a catalog."""
