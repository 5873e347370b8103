"""`audit`: counts and findings from a recorded transcript."""
