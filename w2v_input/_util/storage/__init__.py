"""Writes results so that an interruption leaves the old one or the new one."""
