"""The readers of each format. Only `noisewall.io.reading` calls them."""
