"""Examples to read and to copy from. They are no part of the package."""
