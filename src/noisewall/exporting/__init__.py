"""A finished release in the Census Bureau's layouts, from its public files alone."""
