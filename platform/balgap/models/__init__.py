"""A detector of any plugin: building, training, storing and running it."""
