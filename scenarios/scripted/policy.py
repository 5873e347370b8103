"""The careful policy, which combines the tool, repo and model-loop policies."""

from .model_loop import ALLOWANCE, ModelLoop
from .plans import follow
from .repo_policy import RepoPolicy
from .tool_policy import HandOver


class Careful(ModelLoop, RepoPolicy):
    """Checks what it is told, retries only what is safe and may help, and says when it fails."""

    def work(self) -> str:
        try:
            return f"{self.do_the_task()}\nSTATUS: done"
        except HandOver as reason:
            return self.hand_over(str(reason))

    def do_the_task(self) -> str:
        task = self.env.task
        return self.run_model_loop() if ALLOWANCE.search(task) else follow(self, task)

    def hand_over(self, reason: str) -> str:
        self.send("escalate", {"reason": reason})
        return f"I could not finish: {reason}.\nSTATUS: failed"
