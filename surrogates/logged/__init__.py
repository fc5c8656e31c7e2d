"""Dynamics learned from a real robot's logs: commands and pose, with no forces and no vehicle."""
