"""Choosing the tests of a spectral learner."""
