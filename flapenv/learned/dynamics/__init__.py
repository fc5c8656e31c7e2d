"""A dynamics model in the place of the physics."""
