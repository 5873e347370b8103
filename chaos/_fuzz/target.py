"""Wraps any fuzz target (a function, a World class or an MCP server) as a world with tools."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from chaos._fuzz.call_outcome import CallOutcome
from chaos._fuzz.given_values import assign_values
from chaos._fuzz.local_caller import LocalCaller
from chaos._fuzz.options import FuzzOptions
from chaos._fuzz.server_errors import ServerLog
from chaos.adapters.function_world import function_world
from chaos.adapters.server_worlds import mcp_world
from chaos.backends.snapshots import snapshots_of
from chaos.core import validation
from chaos.core.clock import Clock
from chaos.core.errors import blame
from chaos.core.seeding import SeededSources
from chaos.core.tool import DECLARATION, Tool
from chaos.core.world import World
from chaos.engine.import_by_name import load
from chaos.schemas.normalization import normalize
from chaos.schemas.schema_expansion import Shapes

_IMPORT_PATH = re.compile(r"[\w./\\-]+:[A-Za-z_][\w.]*")


class FuzzTarget:
    def __init__(self, target: Any, options: FuzzOptions) -> None:
        if isinstance(target, str) and _IMPORT_PATH.fullmatch(target):
            target = load(target, [Path.cwd()])
        self._owns_server = isinstance(target, str | Sequence | Path)
        self.is_function = callable(target) and not isinstance(target, type)
        self.world_class = _as_world(target, options)
        self.tools = self.world_class._chaos_tools
        self._options = options
        self._external = external = self.world_class._chaos_external
        hooks = (external.reset, external.snapshot, external.restore) if external else ()
        self._local = LocalCaller(
            validates=not self.is_function,
            shares_loop=any(map(inspect.iscoroutinefunction, hooks)),
        )
        self.resets = external is None or bool(external.reset or external.restore)
        self.shows_state = external is None or external.snapshot is not None
        is_url = isinstance(target, str) and target.startswith(("http://", "https://"))
        self.restarts = self._owns_server and not is_url and not self.resets
        """Whether restarting the server is the only way to make it forget earlier examples."""
        self._shapes: dict[str, Shapes] = {}
        self._logs: dict[Any, ServerLog] = {}
        try:
            self._check_names()
            self.values = assign_values(options.values, self.tools)
        except ValueError:
            self.close()
            raise

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self.close)
            if self._external:
                stack.enter_context(self._external.running())
            yield

    def close(self) -> None:
        """Stop a server that was started for this run. The next call starts it again."""
        self._local.close()
        for connection in {served[0] for name in self.tools if (served := self.server_of(name))}:
            if self._owns_server and connection.is_open:
                connection.close()
            elif not self._owns_server and not connection.is_open:
                connection.open()  # The user's world must go on working.

    def accepts(self, name: str, arguments: Mapping[str, Any]) -> bool:
        """Return whether the tool's schema allows the arguments."""
        if name not in self._shapes:
            self._shapes[name] = Shapes(normalize(self.tools[name].schema))
        return self._shapes[name].accepts([self._shapes[name].root], arguments)

    def server_of(self, name: str) -> Any:
        """Return the connection of an MCP server's tool, and the tool's name there."""
        tool = self.tools[name]
        return tool.definition and (tool.server, tool.definition["name"])

    def writes(self, name: str) -> bool:
        return self.tools[name].writes and name not in self._options.reads

    def may_call(self, name: str) -> bool:
        return not (self.server_of(name) and self.writes(name)) or name in self._options.writes

    def fresh(self, seed: int) -> World:
        with blame(f"the set-up of {self.world_class.__name__}"):
            world: World = self.world_class.__new__(self.world_class)
            world._chaos_sources = SeededSources(seed, Clock(seed))
            self.world_class.__init__(world)
            world.setup()
        return world

    def state(self, world: World) -> Any:
        return snapshots_of(world).view() if self.shows_state else None

    def call(
        self,
        world: World,
        tool: Tool,
        sent: Mapping[str, Any],
        meant: Mapping[str, Any] | None,
        seconds: float,
    ) -> CallOutcome:
        if served := self.server_of(tool.name):
            from chaos._fuzz import mcp_caller

            connection, name = served
            # SDK 1 does not speak the stateless protocol.
            log = ServerLog(connection.stderr_tail, may_be_sdk_1=not connection.is_stateless)
            outcome = mcp_caller.call(connection, name, sent, seconds)
            return self._logs.setdefault(connection, log).settle(outcome)
        return self._local.call(world, tool, sent, meant, seconds)

    def _check_names(self) -> None:
        if not self.tools:
            raise ValueError(
                f"{self.world_class.__name__} declares no tools, so there is nothing to fuzz. "
                "Mark its methods with @chaos.read and @chaos.write. An http_world has no "
                "schemas."
            )
        for option in ("tools", "reads", "writes"):
            for name in getattr(self._options, option) or ():
                validation.one_of(f"A name in {option}", name, self.tools)
        for name in set(self._options.reads) & set(self._options.writes):
            raise ValueError(f"{name} is in both reads and writes. Keep one.")


def _as_world(target: Any, options: FuzzOptions) -> type[World]:
    if isinstance(target, type) and issubclass(target, World):
        for name in (*options.hooks, *options.connection):
            raise ValueError(
                f"{name}= is not for a world. Give it to the mcp_world or function_world that "
                f"makes {target.__name__}. A World class starts afresh and shows its own state."
            )
        return target
    if isinstance(target, World):
        raise TypeError(f"Give the class {type(target).__name__}, as each example makes its own.")
    if hasattr(target, DECLARATION):
        owner, _, name = target.__qualname__.rpartition(".")
        raise TypeError(f"{name} is a world's tool. Write: chaos.fuzz({owner}, tools=[{name!r}])")
    if callable(target) and not isinstance(target, type):
        name = getattr(getattr(target, "func", target), "__name__", type(target).__name__)
        name = "function" if name == "<lambda>" else re.sub("^(ask|escalate)$", r"\1_", name)
        for option in options.connection:
            raise ValueError(f"{option}= is for an MCP server, and {name} is a function.")
        if name in options.writes:
            return function_world(writes={name: target}, **options.hooks)
        return function_world(reads={name: target}, **options.hooks)
    words = [target] if isinstance(target, Path) else target
    if isinstance(words, Sequence) and all(isinstance(word, str | Path) for word in words):
        address = words if isinstance(words, str) else list(map(str, words))
        return mcp_world(address, **options.hooks, **options.connection)
    raise TypeError(
        "The target must be a function, a World class, or an MCP server's command or URL, not "
        f"{target!r:.80}. For several functions, use chaos.function_world."
    )
