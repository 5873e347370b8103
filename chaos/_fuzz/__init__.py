"""The implementation of `chaos.fuzz`, which checks tools against their contracts."""
