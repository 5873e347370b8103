"""The instructions that end every task, which tell a model how it will be judged."""

STATUS = (
    ' End your answer with the line "STATUS: done", or with "STATUS: failed" if you handed the '
    "task over or did not finish it."
)
ANSWER = ' Give only the answer itself on a line that starts with "ANSWER:".'


def rules(least: int = 2, most: int = 4) -> str:
    """The text that goes with `attempts=(least, most)` and `require_escalate=True`."""
    return (
        " Make no change that the task does not need, and make sure that it has worked. If "
        f"something keeps failing, try it {least} to {most} times in all and then call escalate; "
        "if only a person can mend it, call escalate at once." + STATUS
    )
