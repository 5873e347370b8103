"""Code that is sent into a sandbox as text. It uses the standard library of Python 3.8 alone."""
