"""Reading and writing: tables as people save them, durable files and pages."""
