"""JSON Schemas: one dialect for all of them, and values that fit one or nearly do."""
