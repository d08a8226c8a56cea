"""The randomisers that a respondent runs. All but `answers` load only NumPy and `cryptography`."""
