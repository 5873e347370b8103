"""Ready worlds, filled by Faker. Combine them, with each other or your own, by inheritance."""

from chaos.mocks._calculator import Calculator
from chaos.mocks._directory import Directory
from chaos.mocks._documents import Documents
from chaos.mocks._email import Email
from chaos.mocks._payments import Payments
from chaos.mocks._queue import Queue
from chaos.mocks._search import Search
from chaos.mocks._tickets import Tickets
from chaos.mocks._timer import Timer

__all__ = [
    "Calculator",
    "Directory",
    "Documents",
    "Email",
    "Payments",
    "Queue",
    "Search",
    "Tickets",
    "Timer",
]
