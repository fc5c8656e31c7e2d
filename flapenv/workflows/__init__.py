"""Three public names that stand outside the package's top level."""
