"""Speed targets, each measured beside its baseline in one run: `make bench`."""
