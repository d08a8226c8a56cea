"""From whole counts to the files of a release."""
