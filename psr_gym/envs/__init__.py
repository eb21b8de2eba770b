"""Environments. Importing this package registers them with Gymnasium."""
