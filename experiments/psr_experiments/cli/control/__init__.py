"""The commands that play an environment."""
