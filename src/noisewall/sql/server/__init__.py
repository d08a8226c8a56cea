"""The server through which analysts query the records without seeing them."""
