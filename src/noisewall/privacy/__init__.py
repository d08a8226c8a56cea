"""Budgets, the ledger and noise: what a reviewer of the guarantee reads first."""
