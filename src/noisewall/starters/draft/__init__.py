"""Drafting a spec from a steward's file. Whatever comes from the records is marked unconfirmed."""
