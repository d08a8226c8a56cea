"""General computing: arrays, compiling, solvers, and tasks on threads, processes or Spark."""
