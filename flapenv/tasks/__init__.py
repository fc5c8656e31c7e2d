"""What an episode asks of the vehicle."""
