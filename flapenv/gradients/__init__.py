"""Flight that Torch can differentiate."""
