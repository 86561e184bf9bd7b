"""Carries news of writes between sidecars' caches."""
