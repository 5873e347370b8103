"""Plays trials: the one path from a transport, through the budget and faults, to the world."""
