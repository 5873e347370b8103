"""Plays trials: the one path from a door, through the budget and faults, to the world."""
