"""Reads a catalog's files and entries, and checks them. It sits above every feature and connector that it checks."""
