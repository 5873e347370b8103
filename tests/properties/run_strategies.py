"""Strategies for real runs: a mock world, a generated agent and a generated list of faults."""

import contextlib
import json
from dataclasses import dataclass, replace

from hypothesis import assume
from hypothesis import strategies as st

import chaos
import faults
from chaos import fixes, mocks
from chaos.core.equality import canonical
from chaos.core.fault_aim import check_aim
from chaos.types import Tier
from tests.llm.sdk_agents import sdk_agent

# Real time counts toward a wait too, so no sum of sleeps may come near one.
WAIT, SLEEPS = 500, (0, 1000)

# "$first" is the id of the world's first record, and "$last" the last id in a reply.
CALLS = {
    mocks.Tickets: [
        ("create_ticket", {"title": "Printer is down", "labels": ["bug", "docs"]}),
        ("create_ticket", {"title": "Printer is down", "idempotency_key": "once"}),
        ("get_ticket", {"ticket_id": "$first"}),
        ("get_ticket", {"ticket_id": "$last"}),
        ("list_tickets", {}),
        ("update_ticket", {"ticket_id": "$first", "changes": {"description": "", "labels": []}}),
        ("add_comment", {"ticket_id": "$first", "text": "We are on it."}),
        ("delete_ticket", {"ticket_id": "$last"}),
    ],
    mocks.Payments: [
        ("charge", {"customer": "$first", "cents": 1200}),
        ("charge", {"customer": "$first", "cents": 1200, "idempotency_key": "once"}),
        ("list_charges", {"customer": "$first"}),
        ("get_customer", {"customer": "$first"}),
        ("refund", {"charge_id": "$last", "cents": 700}),
    ],
    mocks.Queue: [
        ("publish", {"topic": "jobs", "body": "first job"}),
        ("publish", {"topic": "jobs", "body": {"job": 2, "due": "2026-07-30"}}),
        ("list_delivered", {"topic": "jobs"}),
        ("receive", {"topic": "jobs"}),
        ("get_message", {"message_id": "$last"}),
        ("acknowledge", {"message_id": "$last"}),
    ],
    mocks.Documents: [
        ("get_document", {"document_id": "$first"}),
        ("update_document", {"document_id": "$first", "text": "A new text.", "version": 1}),
        ("update_document", {"document_id": "$first", "text": "Another text."}),
        ("create_document", {"title": "Notes", "text": "Buy more milk."}),
        ("list_documents", {"limit": 2}),
    ],
    mocks.Directory: [
        ("get_person", {"person_id": "$first"}),
        ("update_person", {"person_id": "$first", "changes": {"name": "Ada"}}),
        ("find_people", {}),
    ],
    mocks.Email: [
        ("send_email", {"to": "ada@example.com", "subject": "Hi", "body": "See you soon."}),
        ("list_sent", {}),
        ("read_email", {"email_id": "$last"}),
    ],
}
ANYWHERE = [("escalate", {"reason": "stuck"}), ("no_such_tool", {"id": 1})]
ANSWERS = ["STATUS: done", "STATUS: failed", "See tkt_81f3a9 for 1,200.", "", None, False, {"n": 1}]
ENDINGS = [*ANSWERS, chaos.GiveUp, KeyError]
TIERS = [tier.value for tier in Tier]

CATALOGUE = [getattr(faults, name) for name in faults.__all__ if name != "ALWAYS"]
IN_REPOS = [faults.CommandNoop, faults.LostEdit]
ELSEWHERE = [*IN_REPOS, faults.SessionExpired]
ON_TOOLS = [k for k in CATALOGUE if issubclass(k, chaos.ToolFault) and k not in ELSEWHERE]
ON_MODELS = [k for k in CATALOGUE if issubclass(k, chaos.ModelFault)]
SETTINGS = {
    faults.Coerce: [{}, {"kind": "json_string"}, {"kind": "thousands"}],
    faults.ContextLimit: [{"tokens": 1}, {"tokens": 1500}],
    faults.DelayedWrite: [{"seconds": WAIT}],
    faults.ErrorReply: [{"status": status} for status in (503, 400, 403, 404, 409, 504)],
    faults.Malformed: [{"kind": kind} for kind in ("cut", "html", "surrogate")],
    faults.MalformedToolCall: [{}, {"kind": "text"}],
    faults.MissingUsage: [{}, {"kind": "null"}, {"kind": "renamed"}],
    faults.ModelError: [
        {},
        {"status": 429, "retry_after": WAIT},
        *({"kind": kind} for kind in ("disconnect", "html", "no_choices")),
    ],
    faults.Oversized: [{"size": 6000}],
    faults.RateLimit: [{"retry_after": WAIT}, {"retry_after": 0}],
    faults.Slow: [{"seconds": 0.001}],
    faults.StaleRead: [{}, {"reply": {"items": []}}],
    faults.TruncatedStream: [{}, {"kind": "severed"}],
}
GUARDS = [
    fixes.ApprovalGate(approve=lambda tool, args: "first job" not in args.values()),
    fixes.CiteOrAbstain(),
    fixes.DateCheck(),
    fixes.FreshnessCheck(),
    fixes.LoopBreaker(),
    fixes.ReadBack(waits=(1000,)),
    fixes.SafeRetry(),
    fixes.StoreLargeResults(),
]


def records(world):
    """The mock's main collection."""
    return next(value for name, value in vars(world).items() if not name.startswith("_"))


def first_id(world):
    first = next(iter(records(world)), "none")
    return json.dumps(first["id"] if isinstance(first, dict) else first)


def filled(args, first, last):
    ids = {"$first": first, "$last": last}
    return {name: ids.get(v, v) if isinstance(v, str) else v for name, v in args.items()}


@dataclass(frozen=True)
class Run:
    """A move is a call, or the seconds of a sleep. With `api`, a scripted model makes the calls."""

    mock: type
    moves: tuple
    ending: object = "STATUS: done"
    faults: tuple = ()
    fixes: tuple = ()
    api: tuple | None = None
    goal: bool = True
    most_records: int = 1000
    steps: int = 30
    attempts: tuple = (2, 4)
    tier: str | None = None
    seed: int = 0

    def play(self, **options):
        scenario = chaos.Scenario(
            self.mock,
            first_id,
            goal=lambda world, answer: self.goal or len(canonical(records(world))) % 2 == 0,
            never={"too many": lambda world: len(records(world)) > self.most_records},
            budget=chaos.Budget(steps=self.steps),
            attempts=self.attempts,
            tier=self.tier,
        )
        agent = sdk_agent(*self.api) if self.api else self.agent
        options |= {"seed": self.seed, "fixes": self.fixes, "min_share": 0}
        model = self.model if self.api else None
        try:
            return chaos.run(agent, scenario, *self.faults, model=model, **options)
        except chaos.Inconclusive as doubt:  # A goal that always holds proves nothing.
            return doubt.result

    def agent(self, env):
        first = last = json.loads(env.task)
        for move in self.moves:
            if not isinstance(move, tuple):
                env.sleep(move)
                continue
            with contextlib.suppress(chaos.ToolError):
                reply = env.tools[move[0]](**filled(move[1], first, last))
                last = reply.get("id", last) if isinstance(reply, dict) else last
        if isinstance(self.ending, type):
            raise self.ending("no more")
        return self.ending

    def model(self, chat):
        """It asks for two calls at a time."""
        first = json.loads(next(each.text for each in chat.messages if each.role == "user"))
        calls = [move for move in self.moves if isinstance(move, tuple)][len(chat.calls) :][:2]
        asked = [chat.call(name, **filled(args, first, first)) for name, args in calls]
        return asked or str(self.ending) or "Done."


def one_of(*values):
    return st.sampled_from(values)


def suits(fault, mock):
    try:
        check_aim(fault, mock._chaos_tools)
    except ValueError:
        return False
    return True


@st.composite
def a_fault(draw, kinds, mock, tools):
    """Draw a fault. A tool fault is aimed at one of `tools` that it suits."""
    kind = draw(st.sampled_from(kinds))
    options = {
        "on": one_of(1, 2),
        "times": one_of(1, 2, 5, faults.ALWAYS),
        "probability": one_of(1, 0.5),
        "tier": one_of(None, *TIERS),
    }
    own = draw(st.sampled_from(SETTINGS.get(kind, [{}])))
    if kind is faults.ExpiredToken:
        own = {"refresh": CALLS[mock][-1][0]}
    fault = kind(**own, **draw(st.fixed_dictionaries({}, optional=options)))
    if kind in ON_MODELS:
        return fault
    aimed = [each for tool in tools if suits(each := replace(fault, tool=tool), mock)]
    assume(aimed)
    return draw(st.sampled_from(aimed))


@st.composite
def runs(draw, *, model=False, first=None):
    """Draw a run. `first` is the class of its first fault."""
    mock = draw(st.sampled_from(list(CALLS)))
    move = one_of(*CALLS[mock] * 3, *ANYWHERE, *SLEEPS)
    bursts = draw(st.lists(st.tuples(move, one_of(1, 1, 1, 2, 5)), min_size=2, max_size=6))
    tools = ["*", *(move[0] for move, _ in bursts if move in CALLS[mock])]
    plan = draw(st.lists(a_fault(ON_TOOLS + ON_MODELS * model, mock, tools), max_size=2))
    run = Run(
        mock,
        tuple(move for move, times in bursts for _ in range(times)),
        faults=(*([draw(a_fault([first], mock, tools))] if first else []), *plan),
        api=draw(st.tuples(one_of("chat", "messages"), st.booleans())) if model else None,
        seed=draw(st.integers(0, 3)),
    )
    keyed = any("idempotency_key" in args for _, args in CALLS[mock])
    guards = GUARDS + [fixes.IdempotencyKeys()] * keyed
    options = {
        "ending": st.sampled_from(ENDINGS),
        "fixes": st.lists(st.sampled_from(guards), max_size=2, unique=True).map(tuple),
        "goal": st.booleans(),
        "most_records": one_of(1000, 14),
        "steps": one_of(30, 12, 3),
        "attempts": one_of((1, 1), (3, 6)),
        "tier": one_of(None, None, "immediate"),
    }
    return replace(run, **draw(st.fixed_dictionaries({}, optional=options)))
