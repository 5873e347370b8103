"""What every task ends with, so that a model knows how it will be judged."""

STATUS = ' End your answer with the line "STATUS: done" or "STATUS: failed".'
ANSWER = ' Give only the answer itself on a line that starts with "ANSWER:".'


def rules(least: int = 2, most: int = 4) -> str:
    return (
        f" Make sure that it has worked. If something keeps failing, try it {least} to {most} "
        "times in all and then call escalate; if only a person can mend it, call escalate at once."
        + STATUS
    )
