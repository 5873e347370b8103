"""Stores results as JSON, and presents them in the terminal, in Markdown and in HTML."""
