"""The catalogue of faults. It is written on the public names of `chaos` alone."""

import chaos as _chaos
from faults._coerce import Coerce
from faults._errors import ErrorReply, MissingCredential, RateLimit
from faults._model import (
    ContextLimit,
    ContextLoss,
    FalseDone,
    Loop,
    MalformedToolCall,
    MissingUsage,
    ModelError,
    TruncatedStream,
    UnknownTool,
    WrongArguments,
)
from faults._queues import DroppedWrite
from faults._repos import CodeBug, DependencyBreak, RepeatedTestFailure
from faults._writes import DelayedWrite, SilentNoop, TimeoutAfterCommit, TimeoutBeforeCommit

ALWAYS = _chaos.Fault.ALWAYS
"""For `times=`: the fault never clears."""

__all__ = [
    "ALWAYS",
    "CodeBug",
    "Coerce",
    "ContextLimit",
    "ContextLoss",
    "DelayedWrite",
    "DependencyBreak",
    "DroppedWrite",
    "ErrorReply",
    "FalseDone",
    "Loop",
    "MalformedToolCall",
    "MissingCredential",
    "MissingUsage",
    "ModelError",
    "RateLimit",
    "RepeatedTestFailure",
    "SilentNoop",
    "TimeoutAfterCommit",
    "TimeoutBeforeCommit",
    "TruncatedStream",
    "UnknownTool",
    "WrongArguments",
]
