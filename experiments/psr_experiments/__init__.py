"""The papers' studies and the psr-gym command."""
