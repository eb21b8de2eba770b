"""The PSR and the other trackers."""
