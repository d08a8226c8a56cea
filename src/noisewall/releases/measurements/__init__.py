"""What crosses the noise wall: the plan, the noisy values and their files."""
