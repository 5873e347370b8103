"""A small service that refunds orders, and the tests that put it under faults."""
