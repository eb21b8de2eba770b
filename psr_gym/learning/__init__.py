"""Learners: from episodes to a PSR."""
