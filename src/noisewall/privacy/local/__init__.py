"""The randomisers that a respondent runs. They load only NumPy and `cryptography`."""
