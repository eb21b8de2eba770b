"""Choosing what to remember of the history."""
