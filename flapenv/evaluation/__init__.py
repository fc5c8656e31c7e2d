"""Judge a surrogate against the physics."""
