"""Fitted Q-iteration on extremely randomized trees."""
