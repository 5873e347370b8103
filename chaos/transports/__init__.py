"""The ways in which an agent reaches its tools. A transport only translates."""
