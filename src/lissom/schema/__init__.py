"""The feature schema: the physical meaning of each state and action dimension."""
