"""Make, import, inspect, export and film datasets of episodes."""
