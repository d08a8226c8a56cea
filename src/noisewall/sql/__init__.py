"""Private SQL: a query is compiled to calls of the kernel, whose noisy values make an answer."""
