"""What is particular to common HTTP APIs: their operations, envelopes and error bodies."""
