"""What a release measures, and with which share of its budget. It follows from public facts."""
