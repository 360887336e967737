"""What a configuration is: the space of its variables, and the geometry of its sites."""
