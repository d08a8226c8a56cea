"""Comparing a release with the records. Everything that it writes is confidential."""
