"""Linear systems behind continuous measurements."""
