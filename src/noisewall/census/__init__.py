"""The US Census Bureau's file layouts: importing them, and exporting a finished release."""
