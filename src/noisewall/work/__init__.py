"""Cutting a job into tasks of bounded size, and running them on threads, processes or Spark."""
