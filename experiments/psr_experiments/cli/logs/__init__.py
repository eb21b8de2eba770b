"""The commands for logs and stored models."""
