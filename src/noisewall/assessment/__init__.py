"""Judging a release: planning it, evaluating it, and comparing it with other protections."""
