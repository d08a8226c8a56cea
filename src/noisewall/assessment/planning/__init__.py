"""Choosing a budget: what it buys in accuracy and what it risks. No record of the spec is read."""
