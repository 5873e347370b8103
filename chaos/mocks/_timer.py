"""A `wait` tool, for an agent that cannot sleep by itself."""

from typing_extensions import TypedDict

from chaos.core.tool import read
from chaos.core.world import World
from chaos.mocks._inputs import invalid, shown

_LONGEST = 24 * 3600


class Waited(TypedDict):
    waited_seconds: float


class Timer(World):
    """Lets a model wait out a late write or a Retry-After, as `env.sleep` lets a program."""

    @read(http="POST /wait")
    def wait(self, seconds: float) -> Waited:
        """Let time pass, such as before trying again, or for a change to take effect.

        Args:
            seconds: How long, from 0 to 86400.
        """
        if not 0 <= seconds <= _LONGEST:
            raise invalid(f"seconds must be from 0 to {_LONGEST}, not {shown(seconds)}.")
        self._chaos_sources.wait(seconds)
        return {"waited_seconds": seconds}
