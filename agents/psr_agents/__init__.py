"""Agents that plan on predictive states."""
