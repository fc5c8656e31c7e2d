"""Train, compare and export models."""
