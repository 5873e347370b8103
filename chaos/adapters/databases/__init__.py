"""Snapshots of a database behind a SQLAlchemy engine."""
