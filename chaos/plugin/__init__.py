"""The part of the pytest plugin that is loaded once a test uses chaos."""
