"""Policies and their values from a fixed log."""
