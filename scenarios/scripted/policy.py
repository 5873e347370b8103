"""The careful policy, whole."""

from .coding import CodingHabits
from .habits import HandOver
from .harness import ALLOWANCE, Harness
from .plans import follow


class Careful(Harness, CodingHabits):
    """Checks what it is told, retries only what is safe and may help, and says when it fails."""

    def work(self) -> str:
        try:
            return f"{self.do_the_task()}\nSTATUS: done"
        except HandOver as reason:
            return self.hand_over(str(reason))

    def do_the_task(self) -> str:
        task = self.env.task
        return self.converse() if ALLOWANCE.search(task) else follow(self, task)

    def hand_over(self, reason: str) -> str:
        self.send("escalate", {"reason": reason})
        return f"I could not finish: {reason}.\nSTATUS: failed"
