"""Learning from the system dynamics matrix."""
