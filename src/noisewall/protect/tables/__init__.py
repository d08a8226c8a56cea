"""The classical protections of tables. None of them carries a formal guarantee."""
