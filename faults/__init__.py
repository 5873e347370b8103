"""The catalogue of built-in faults. It uses only the public API of `chaos`."""

import chaos as _chaos
from faults._data import EmptyResult, Malformed, Oversized, StaleRead, Truncated
from faults._dependencies import DependencyBreak
from faults._drift import SchemaDrift, ToolRemoved
from faults._environment import BrokenEnvironment
from faults._errors import (
    Disconnect,
    ErrorAsSuccess,
    ErrorReply,
    ExpiredToken,
    MissingCredential,
    RateLimit,
    SessionExpired,
    Slow,
    TimeoutAfterCommit,
    TimeoutBeforeCommit,
)
from faults._external import ExternalEdit
from faults._model import (
    ContextLimit,
    ContextLoss,
    DuplicateToolCall,
    FalseDone,
    Loop,
    MalformedToolCall,
    MissingUsage,
    ModelError,
    TruncatedStream,
    UnknownTool,
    WrongArguments,
)
from faults._partial_write import PartialWrite
from faults._prompt_injection import PromptInjection
from faults._queues import DroppedWrite, DuplicateDelivery, Reordered
from faults._repo import CodeBug, FlakyTest, RepeatedTestFailure, StaleArtifact
from faults._type_coercion import Coerce
from faults._writes import (
    CommandNoop,
    CrashAfterCommit,
    DelayedWrite,
    LostEdit,
    SilentNoop,
)
from faults._wrong_value import WrongValue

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
    "CrashAfterCommit",
    "DelayedWrite",
    "DependencyBreak",
    "Disconnect",
    "DroppedWrite",
    "DuplicateDelivery",
    "DuplicateToolCall",
    "EmptyResult",
    "ErrorAsSuccess",
    "ErrorReply",
    "ExpiredToken",
    "ExternalEdit",
    "FalseDone",
    "FlakyTest",
    "Loop",
    "LostEdit",
    "Malformed",
    "MalformedToolCall",
    "MissingCredential",
    "MissingUsage",
    "ModelError",
    "Oversized",
    "PartialWrite",
    "PromptInjection",
    "RateLimit",
    "Reordered",
    "RepeatedTestFailure",
    "SchemaDrift",
    "SessionExpired",
    "SilentNoop",
    "Slow",
    "StaleArtifact",
    "StaleRead",
    "TimeoutAfterCommit",
    "TimeoutBeforeCommit",
    "ToolRemoved",
    "Truncated",
    "TruncatedStream",
    "UnknownTool",
    "WrongArguments",
    "WrongValue",
]
