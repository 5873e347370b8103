"""The implementation of `chaos.explore`, which searches for the faults that break an agent."""
