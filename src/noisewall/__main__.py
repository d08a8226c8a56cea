from noisewall.cli import main

main()
