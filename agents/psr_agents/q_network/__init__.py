"""Q-learning with a small neural network."""
