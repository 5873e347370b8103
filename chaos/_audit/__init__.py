"""The implementation of `chaos.audit`, which analyses a recorded transcript."""
