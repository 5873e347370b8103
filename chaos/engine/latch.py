"""A flag that is set once, and that threads can wait for."""

import threading


class Latch:
    """A `threading.Event` is slow to make and few trials wait, so one is made only to wait on."""

    is_set = False

    def set(self) -> None:
        self.is_set = True
        if event := vars(self).get("event"):
            event.set()

    def wait(self, seconds: float | None = None) -> bool:
        event: threading.Event = vars(self).setdefault("event", threading.Event())
        return self.is_set or event.wait(seconds)
