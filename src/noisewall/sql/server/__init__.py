"""The server through which analysts ask, without seeing records."""
