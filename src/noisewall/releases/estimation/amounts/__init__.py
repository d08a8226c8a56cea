"""Estimating amounts, once the counts are known. docs/amounts.md describes the method."""
