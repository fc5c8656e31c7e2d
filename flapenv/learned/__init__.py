"""Trained models in flight: as loads, as dynamics and as controllers."""
