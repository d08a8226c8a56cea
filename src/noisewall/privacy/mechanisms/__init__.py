"""What the rest of noisewall may ask of the records. Each module begins with its argument."""
