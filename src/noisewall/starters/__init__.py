"""Ways to a first spec: a made-up state, a draft for your file, a public download."""
