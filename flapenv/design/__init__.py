"""Ask what a vehicle can do, and what would be better."""
