"""Tools that are built on trials and their findings."""
