"""Risk against accuracy, for the protections that a steward can choose from."""
