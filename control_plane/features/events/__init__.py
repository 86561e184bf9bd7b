"""Receives events for subscriptions, stores them, and hands them to sidecars."""
