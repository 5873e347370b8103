"""Checking tools against their contracts, with inputs from Hypothesis."""
