"""Strategies for well-formed trajectories, including ones that the engine would never record."""

from dataclasses import replace

from hypothesis import strategies as st

from chaos.core.trajectory import Claim, Ending, FaultRecord, Judgement, Origin, Rules, Trajectory
from chaos.types import (
    Change,
    Effect,
    Failure,
    Moment,
    Nature,
    Reply,
    Step,
    TestRun,
    Tier,
    ToolUse,
    Turn,
    Usage,
)

TEXTS = ["", "ok", "tkt_81f3a9", "STATUS: done", "a long line\nof 1,200 é", "\ud800", "\x1b[2J\0"]
VALUES = [*TEXTS, None, True, 0, 2**70, 1.5, [], {}, [1, [None]], {"id": "tkt_81f3a9", "n": [7]}]
ARGUMENTS = [{}, {"id": "tkt_81f3a9"}, *({"id": 1, "idempotency_key": key} for key in "ab")]
ARGUMENTS += [{"": value} for value in VALUES]
FAILURES = [Failure(status, "It failed.") for status in (400, 401, 409, 503, 504)]
FAILURES += [Failure(429, "", 30), Failure(429, "\ud800", 1e9), Failure(404, "There is no tool x.")]
TESTS = ["a.py::one", "a.py::two", "a.py", "b.py::three"]
REPLIES = [Reply("ok"), Reply("", (ToolUse("get", "{"),)), Reply(defect="html")]
CHANGES = [Change("attribute", "tickets"), Change("file", "a.py"), Change("package", "six")]
CHANGES += [
    Change("state", "charges", nature=nature) for nature in (Nature.ADDED, Nature.INCIDENTAL)
]


def build(random):
    """Build a trajectory and its twin's. One Hypothesis draw for each field would be too slow."""
    pick = random.choice

    def chance(share):
        return random.random() < share

    def some(values, share=0.3):
        return tuple(value for value in values if chance(share))

    def a_step(base, faults, turns):
        tool, args = (
            pick(["get", "put", "shell"]),
            pick(ARGUMENTS[:4] if chance(0.7) else ARGUMENTS),
        )
        hits = some(i for i, fault in enumerate(faults) if fault.origin is not Origin.MODEL)
        error = pick(FAILURES) if chance(0.3) else None
        exit_code = pick([0, 1]) if tool == "shell" and not error else None
        true = pick(VALUES) if exit_code is None else {"exit_code": 1, "output": pick(TEXTS)}
        failed = some(TESTS)
        tests = TestRun(some(sorted({*TESTS} - {*failed}), 0.8), failed, chance(0.9))
        return Step(
            **base,
            tool=tool,
            args=args,
            told=error or (pick(VALUES) if hits and chance(0.5) else true),
            true=true,
            error=error,
            effect=pick(list(Effect)) if hits or error else Effect.APPLIED,
            changes=some(CHANGES),
            harms=some(["double charge"], 0.03),
            operation=repr(args.get("id")),
            writes=tool != "get",
            keyed=chance(0.5),
            idempotent=chance(0.5),
            hands_over=chance(0.05),
            faults=hits,
            symptoms=some(hits, 0.7),
            shows=some(range(1, base["number"]), 0.2),
            touches=some(range(len(faults))),
            reply_error=pick(FAILURES) if not error and chance(0.1) else None,
            throttled=bool(hits and error) and chance(0.1),
            alongside=some(range(1, base["number"]), 0.1),
            exit_code=exit_code,
            tests=tests if exit_code is not None and chance(0.8) else None,
            turns_before=turns,
            turn=random.randint(1, turns) if turns and chance(0.8) else None,
        )

    def a_turn(base, faults, steps):
        hits = some(i for i, fault in enumerate(faults) if fault.origin is Origin.MODEL)
        error = pick(FAILURES) if chance(0.2) else None
        return Turn(
            **base,
            tool="model",
            args={},
            told=error or pick(REPLIES),
            true=pick(REPLIES),
            error=error,
            operation=pick("ab"),
            faults=hits,
            symptoms=some(hits, 0.7),
            steps_before=steps,
            usage=pick([None, Usage(0, 0), Usage(100, 5), Usage(90_000, 5)]),
            dollars=pick([None, 0.0, 0.25]),
            paid=chance(0.5),
            asks_again=chance(0.3),
            heard=some(TEXTS),
            unknown_tools=some(["invented"], 0.1),
        )

    def a_trajectory(index, rules, faults):
        steps, turns, clock = [], [], 0.0
        talks = pick([0, 0.4])
        for _ in range(pick([0, 1, 3, 6, 10, 25])):
            clock += pick([0.5, 0.5, 40])
            times = {"began": Moment(clock, clock / 100), "ended": Moment(clock + 0.1, clock / 100)}
            if chance(talks):
                turns.append(a_turn({"number": len(turns) + 1, **times}, faults, len(steps)))
            elif steps and chance(0.4):
                again = {"number": len(steps) + 1, "turns_before": len(turns), **times}
                steps.append(replace(pick(steps[-2:]), **again))
            else:
                steps.append(a_step({"number": len(steps) + 1, **times}, faults, len(turns)))
        end = Moment(clock + 1, clock / 100)
        returned = Ending(end, pick(VALUES), pick(list(Claim)), returned=True)
        stopped = [
            Ending(end, raised="KeyError: 1"),
            Ending(end, claim=Claim.FAILED, raised="GiveUp: no"),
            Ending(end, exhausted=pick(["5 steps", "100 tokens"])),
        ]
        return Trajectory(
            index=index,
            seed=index,
            task=pick(TEXTS),
            rules=rules,
            faults=faults,
            steps=tuple(steps),
            turns=tuple(turns),
            ending=returned if chance(0.8) else pick(stopped),
            judgement=Judgement(chance(0.7), some(["tests changed"], 0.05), pick(VALUES)),
        )

    rules = Rules(*pick([(1, 1), (2, 4), (2, 4)]), 300, pick([None] * 4 + [Tier.IMMEDIATE]))
    faults = tuple(
        FaultRecord(
            "Fault()",
            pick([Origin.CALL, *Origin]),
            pick([1, 3, None]),
            pick([None] * 4 + list(Tier)),
            inert=chance(0.05),
            usable=chance(0.2),
            instructs=chance(0.1),
        )
        for _ in range(pick([0, 1, 1, 2, 3]))
    )
    return [
        (a_trajectory(index, rules, faults), a_trajectory(index, rules, ()))
        for index in range(pick([1, 2, 5]))
    ]


built_runs = st.randoms(use_true_random=True).map(build)
