"""Communication between xdist's workers and its controller, over execnet with no shared disk."""
