"""What passes between xdist's workers and its controller, over execnet and with no shared disk."""
