"""The commands for logs and stored models. Each imports what it needs when it runs."""
