"""The psr-gym command."""
