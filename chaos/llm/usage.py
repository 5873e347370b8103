"""Reads what a provider's response says that it used, through genai-prices' extractors."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from chaos.core.model_messages import Usage

Json = dict[str, Any]
Counts = tuple[tuple[str, float], ...]
"""Amounts by genai-prices' names for them, such as `input_tokens` and `web_searches`."""

_ANTHROPIC_ONLY = {"cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation"}
_TOTALS = ("total_tokens", "totalTokens", "totalTokenCount")
# genai-prices refuses a usage that lacks one of its format's main counts.
_REQUIRED = dict.fromkeys(("prompt_tokens", "completion_tokens", "input_tokens"), 0)
_REQUIRED |= dict.fromkeys(("output_tokens", "inputTokens", "outputTokens", "promptTokenCount"), 0)
_VERTEX_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}


@dataclass(frozen=True)
class ReportedUsage:
    """What one response used.

    Attributes:
        parts: What is priced apart, each with its model's name if the response gives it.
        origin: The provider whose format the usage is in, which need not be who served it.
        tier: What selects among a model's prices, such as the service tier.
        cost: The price in dollars, if the response states it.
        has_total: Whether it states its total, so that a count of zero is no omission.
    """

    parts: tuple[tuple[str, Counts], ...]
    origin: str = ""
    tier: tuple[tuple[str, str], ...] = ()
    cost: float | None = None
    has_total: bool = False

    @classmethod
    def of(cls, usage: Usage, model: str = "", origin: str = "") -> "ReportedUsage":
        counts = (
            ("input_tokens", usage.input),
            ("output_tokens", usage.output),
            ("cache_read_tokens", usage.cache_read),
            ("cache_write_tokens", min(usage.cache_write, usage.input - usage.cache_read)),
        )
        return cls(((model, counts),), origin)

    @property
    def tokens(self) -> Usage:
        sent, written, read, cached = (
            sum(int(n) for _, counts in self.parts for key, n in counts if key == f"{name}_tokens")
            for name in ("input", "output", "cache_read", "cache_write")
        )
        return Usage(sent, written, min(read, sent), cached)

    def with_tokens(self, usage: Usage) -> "ReportedUsage":
        return replace(self, parts=self.of(usage, self.parts[0][0]).parts)


def model_named(response: Json) -> str:
    name = response.get("model") or response.get("modelVersion")
    return name if isinstance(name, str) else ""


def read_usage(response: Json, provider: str | None = None) -> ReportedUsage | None:
    """Return the usage of a whole response, or None. `provider` served it, if that is known."""
    usage = _numbers(_usage_object(response))
    if not usage:
        return None
    origin, flavor = _format_of(usage, response)
    model, iterations = model_named(response), usage.get("iterations")
    # Anthropic's own sums leave out compaction and advisors, and an advisor is another model.
    steps = [each for each in iterations if each] if isinstance(iterations, list) else []
    parts = [
        (model_named(step) or model, _extract(step, origin, flavor, provider))
        for step in steps or [usage]
    ]
    for key, uses in _server_tools(response, usage, parts[0][0]).items():
        parts[0][1][key] = uses
    has_total = any(isinstance(usage.get(key), int) for key in _TOTALS)
    if not (has_total or any(counts for _, counts in parts)):
        return None
    cost = usage.get("cost") if provider == "openrouter" else None
    return ReportedUsage(
        tuple((name, tuple(counts.items())) for name, counts in parts),
        "groq" if "x_groq" in response else origin,
        tuple(_tier(response, usage)),
        float(cost) if isinstance(cost, int | float) else None,
        has_total,
    )


def _usage_object(response: Json) -> Any:
    if "prompt_eval_count" in response or "eval_count" in response:  # Ollama's own API.
        sent, written = response.get("prompt_eval_count"), response.get("eval_count")
        return {"prompt_tokens": sent, "completion_tokens": written}
    usage = response.get("usage") or response.get("usageMetadata")
    usage = usage or _child(response, "x_groq").get("usage") or response.get("meta")
    usage = usage if isinstance(usage, dict) else {}
    return _child(usage, "billed_units") or usage  # Cohere's.


def _numbers(value: Any, depth: int = 0) -> Any:
    """Copy a usage object without the values that no count can have, such as null and NaN."""
    if type(value) in (int, float):
        return None if not 0 <= value < 1e12 else int(value) if value == int(value) else value
    if isinstance(value, dict) and depth < 5:
        cleaned = ((key, _numbers(item, depth + 1)) for key, item in value.items())
        return {key: item for key, item in cleaned if item is not None}
    if isinstance(value, list) and depth < 5:
        return [_numbers(item, depth + 1) for item in value if isinstance(item, dict)]
    return value if isinstance(value, str) else None


def _format_of(usage: Json, response: Json) -> tuple[str, str]:
    """Return the provider and flavor of the extractor that reads these names."""
    if "inputTokens" in usage or "outputTokens" in usage:
        return "aws", "default"
    if any(key.endswith("TokenCount") for key in usage):
        return "google", "default"
    if "total_input_tokens" in usage:
        return "google", "decisions"
    if "seconds" in usage and "input_tokens" not in usage:
        return "openai", "live"
    if "prompt_tokens" in usage or "completion_tokens" in usage:
        return "openai", "chat"
    if usage.keys() & _ANTHROPIC_ONLY or response.get("type") == "message":
        return "anthropic", "default"
    if "image_tokens" in _child(usage, "input_tokens_details") and "data" in response:
        return "openai", "images"
    return "openai", "responses"


def _extract(usage: Json, origin: str, flavor: str, provider: str | None) -> dict[str, float]:
    import genai_prices

    # With no model in it, since extract_usage refuses one that has no price.
    data = dict.fromkeys(("usage", "usageMetadata"), _REQUIRED | usage)
    counts: dict[str, float] = {}
    for reader in (provider, origin) if provider and flavor in ("chat", "responses") else (origin,):
        try:
            found = genai_prices.extract_usage(data, provider_id=reader, api_flavor=flavor)
        except ValueError:
            continue
        counts = {key: n for key, n in vars(found.usage).items() if n}
        break
    sent, written = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
    total = max((n for key in _TOTALS if isinstance(n := usage.get(key), int)), default=0)
    if total > sent + written:
        # Gemini's OpenAI format has its thoughts only in the total, which is all that some give.
        rest = "output_tokens" if sent else "input_tokens"
        counts[rest] = counts.get(rest, 0) + total - sent - written
    return counts


def _server_tools(response: Json, usage: Json, model: str) -> Counter[str]:
    """Count the provider's own tools that have a price for each use."""
    uses: Counter[str] = Counter()
    if isinstance(searches := _child(usage, "server_tool_use").get("web_search_requests"), int):
        uses["web_searches"] += searches
    for item in _children(response, "output"):
        if item.get("type") == "file_search_call":
            uses["storage_searches"] += 1
        elif item.get("type") == "web_search_call" and "server_tool_use" not in usage:
            uses["web_searches"] += _child(item, "action").get("type", "search") == "search"
    for candidate in _children(response, "candidates"):
        if isinstance(
            asked := _child(candidate, "groundingMetadata").get("webSearchQueries"), list
        ):
            # Up to Gemini 2.5 a grounded prompt is billed once, and later each of its queries is.
            once = "gemini-1" in model or "gemini-2" in model
            uses["web_searches"] += min(len(asked), 1) if once else len(asked)
    return +uses


def _tier(response: Json, usage: Json) -> Iterator[tuple[str, str]]:
    tier = response.get("service_tier") or usage.get("service_tier") or usage.get("serviceTier")
    tier = tier or _VERTEX_TIERS.get(str(usage.get("trafficType")))
    if isinstance(tier, str):
        yield "processing" if tier == "batch" else "service_tier", tier.lower()
    if isinstance(speed := usage.get("speed"), str):
        yield "speed", speed


def _child(parent: Json, key: str) -> Json:
    return child if isinstance(child := parent.get(key), dict) else {}


def _children(parent: Json, key: str) -> list[Json]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
