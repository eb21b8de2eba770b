"""Ways to turn episodes into a policy, for the loop of `train` to run."""
