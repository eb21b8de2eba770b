"""Observations, rewards and masks as the integers that models work on, and back."""
