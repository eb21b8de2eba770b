"""Memories: the interface, and those that need no learned model of their own."""
