"""From a recipe to components: the registry, their settings, and their assembly."""
