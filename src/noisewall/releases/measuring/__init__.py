"""Measuring a release: its public checks, its folder, and its calls of the kernel."""
