"""Fly one vehicle in real time, for a controller in another process or on a board."""
