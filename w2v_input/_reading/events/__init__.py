"""Reads an event log into each user's history."""
