"""Interrupts a study part of the way through, as Ctrl-C does."""

import itertools
from contextlib import contextmanager

import pytest

from chaos.engine.run_hooks import RunHooks, using_hooks


@contextmanager
def ctrl_c_after(trials, agent):
    """Yield the agent, made to raise KeyboardInterrupt after some trials. The block must too."""
    calls = itertools.count()

    def interrupted(env):
        if next(calls) == trials:
            raise KeyboardInterrupt
        return agent(env)

    with using_hooks(RunHooks()), pytest.raises(KeyboardInterrupt):
        yield interrupted
