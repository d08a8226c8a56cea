"""What a budget means: tighter prices, the best attacker, and shuffling. It decides no charge."""
