"""The confidential side: records in, noisy measurements out."""
