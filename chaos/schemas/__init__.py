"""Loads, normalizes and compares tool schemas, and generates valid and near-miss values."""
