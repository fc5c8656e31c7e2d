"""Fit a vehicle to a laboratory's measurements."""
