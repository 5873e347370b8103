"""The ways in which an agent reaches its tools. A door only translates."""
