"""Sandboxes (Docker, bubblewrap and local), their images, and the runner inside them."""
