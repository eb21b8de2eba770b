"""A memory made of running statistics of the history."""
