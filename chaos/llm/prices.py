"""Prices usage for the provider that served it, with the data that genai-prices ships with."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from chaos.core.model_messages import Usage
from chaos.llm.usage import Counts, ReportedUsage

_GATEWAYS = ("openrouter",)  # They sell models that they do not list at the maker's price.
_BEDROCK_NAME = re.compile(r"([a-z-]+\.)?(amazon|anthropic|meta|mistral|cohere|deepseek|openai)\.")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def provider_at(url: str) -> str | None:
    """Return genai-prices' name for the provider at a URL, if it knows one."""
    parts = urlsplit(url)
    if not parts.hostname or parts.hostname in _LOOPBACK:
        return None
    return _provider_at(f"https://{parts.hostname}{parts.path}")


def price(used: ReportedUsage, asked_for: str, provider: str | None = None) -> float | None:
    """Return what a response cost, or None if that is not known. `asked_for` names the model."""
    total, minute = 0.0, int(time.time() // 60)
    for model, counts in used.parts:
        listed = _listing(model, asked_for, provider, used.origin)
        dollars = listed and _dollars(*listed, counts, used.tier, minute)
        if not isinstance(dollars, float):
            return used.cost
        total += dollars
    return total


def dollars(model: str, usage: Usage, provider: str | None = None) -> float | None:
    """Return what these tokens would cost, or None if the model's price is not known."""
    return price(ReportedUsage.of(usage), model, provider)


@lru_cache(maxsize=1024)
def _provider_at(url: str) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    return next((p.id for p in get_snapshot().providers if re.match(p.api_pattern, url)), None)


@lru_cache(maxsize=1024)
def _listing(
    model: str, asked_for: str, provider: str | None, origin: str
) -> tuple[str, str] | None:
    """Return the provider and the model's name under which genai-prices has a price."""
    import genai_prices

    # A reply's name may be a new snapshot of what was asked for. A wholly other one is no alias.
    same = model in asked_for or asked_for in model
    for name in filter(None, dict.fromkeys((model, asked_for if same else ""))):
        for seller, listed in _candidates(name, provider, origin):
            with suppress(LookupError):
                found = genai_prices.calc_price(genai_prices.Usage(), listed, provider_id=seller)
                return found.provider.id, listed
    return None


def _candidates(name: str, provider: str | None, origin: str) -> Iterator[tuple[str | None, str]]:
    prefix, bare = name.partition("/")[0], name.rpartition("/")[2]
    if provider:
        yield from ((provider, name), (provider, bare))
        if provider not in _GATEWAYS:
            return
    if origin in ("aws", "groq"):  # These formats are spoken by nobody else.
        yield origin, name
    if _BEDROCK_NAME.match(bare):
        yield "aws", bare
    if prefix != name:  # As in a gateway's "groq/llama-3.3-70b-versatile".
        yield prefix, name.partition("/")[2]
    yield from ((None, name), (None, bare), (origin or "openai", bare))


@lru_cache(maxsize=4096)
def _dollars(
    provider: str, model: str, counts: Counts, tier: tuple[tuple[str, str], ...], minute: int
) -> float | None:
    """`minute` expires the cache's entries, as some prices depend on the time of day."""
    import genai_prices

    # Details that contradict their sums are refused, and the sums alone still have a price.
    sums = ReportedUsage.of(ReportedUsage(((model, counts),)).tokens).parts[0][1]
    for each in (counts, sums):
        with suppress(ValueError):
            usage = genai_prices.Usage(**dict(each))
            found = genai_prices.calc_price(
                usage, model, provider_id=provider, price_context=dict(tier) or None
            )
            return float(found.total_price)
    return None
