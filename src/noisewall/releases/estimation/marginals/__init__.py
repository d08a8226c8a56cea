"""The default estimator, for measurements of tables that need not share one histogram."""
