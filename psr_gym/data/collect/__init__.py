"""Playing episodes in single, vector and parallel environments."""
