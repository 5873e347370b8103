"""`gate`: a verdict on a noisy agent, from as few trials as it takes."""
