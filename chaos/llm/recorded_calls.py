"""What a recording does with each of the calls that are no turn."""

import re

from chaos.llm.call_kinds import counts_tokens, path_of

_FEEDS_A_TURN = re.compile(r"/(moderations|(de)?tokenize)$|/conversations(/|$)|/responses/[^/]+")
_STATELESS = re.compile(
    r"(/embeddings|:embedContent|:batchEmbedContents|/moderations|/(de)?tokenize|/compact)$"
)


def is_always_recorded(target: str) -> bool:
    """Whether a call is recorded even though it is free, as an agent acts on its answer."""
    return counts_tokens(target) or bool(_FEEDS_A_TURN.search(path_of(target)))


def changes_nothing(method: str, target: str) -> bool:
    """Whether a call leaves nothing at the provider, such as a file, that a later one may need."""
    return method == "GET" or counts_tokens(target) or bool(_STATELESS.search(path_of(target)))


def is_compaction(target: str) -> bool:
    return path_of(target).endswith("/compact")
