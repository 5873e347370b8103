"""Runs trials: carries each call from a transport through guards and faults to the backend."""
