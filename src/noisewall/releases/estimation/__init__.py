"""From noisy measurements to whole counts that add up. All of it is post-processing."""
