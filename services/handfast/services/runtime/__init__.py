"""What all services stand on: files, settings, keys, the bus, and the loop that runs due work."""
