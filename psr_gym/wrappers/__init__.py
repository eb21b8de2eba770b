"""Wrappers that show a tracker's state as the observation."""
