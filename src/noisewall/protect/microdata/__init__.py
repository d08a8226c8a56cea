"""The classical protections of microdata, and their measures. None has a formal guarantee."""
