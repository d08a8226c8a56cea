"""Pickled models name this module for their noisy sums."""

from noisewall.privacy.mechanisms.vectors import Noisy

__all__ = ["Noisy"]
