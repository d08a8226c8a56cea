"""From the noisy counts of people and of households to people in households."""
