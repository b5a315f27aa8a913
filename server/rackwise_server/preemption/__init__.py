"""Who leaves so that a gang can start."""
