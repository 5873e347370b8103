"""Ready worlds, filled by Faker. Combine them, with each other or your own, by inheritance."""

from chaos.mocks._calculator import Calculator
from chaos.mocks._directory import Directory
from chaos.mocks._queue import Queue

__all__ = ["Calculator", "Directory", "Queue"]
