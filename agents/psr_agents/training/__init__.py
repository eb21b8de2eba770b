"""The loop that explores, learns and chooses a policy."""
