"""The catalogue of faults. It is written on the public names of `chaos` alone."""

import chaos as _chaos
from faults._artifacts import StaleArtifact
from faults._code import CodeBug
from faults._coerce import Coerce
from faults._dependencies import DependencyBreak
from faults._environment import BrokenEnvironment
from faults._errors import ErrorReply, MissingCredential, RateLimit
from faults._external import ExternalEdit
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
from faults._tests import FlakyTest, RepeatedTestFailure
from faults._writes import (
    CommandNoop,
    DelayedWrite,
    LostEdit,
    SilentNoop,
    TimeoutAfterCommit,
    TimeoutBeforeCommit,
)

ALWAYS = _chaos.Fault.ALWAYS
"""For `times=`: the fault never clears."""

__all__ = [
    "ALWAYS",
    "BrokenEnvironment",
    "CodeBug",
    "Coerce",
    "CommandNoop",
    "ContextLimit",
    "ContextLoss",
    "DelayedWrite",
    "DependencyBreak",
    "DroppedWrite",
    "ErrorReply",
    "ExternalEdit",
    "FalseDone",
    "FlakyTest",
    "Loop",
    "LostEdit",
    "MalformedToolCall",
    "MissingCredential",
    "MissingUsage",
    "ModelError",
    "RateLimit",
    "RepeatedTestFailure",
    "SilentNoop",
    "StaleArtifact",
    "TimeoutAfterCommit",
    "TimeoutBeforeCommit",
    "TruncatedStream",
    "UnknownTool",
    "WrongArguments",
]
