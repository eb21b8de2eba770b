"""Point-based value iteration."""
