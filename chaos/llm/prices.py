"""Prices token usage, with the data that genai-prices ships with."""

import time
from contextlib import suppress
from functools import lru_cache

from chaos.core.model_messages import Usage


def dollars(model: str, usage: Usage) -> float | None:
    """Return what `usage` costs, or None if the model's price is not known."""
    return _cached_dollars(model, usage, int(time.time() // 60))


@lru_cache(maxsize=4096)
def _cached_dollars(model: str, usage: Usage, minute: int) -> float | None:
    """`minute` expires the cache's entries, as some prices depend on the time of day."""
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=min(usage.cache_write, usage.input - usage.cache_read),
    )
    for name in dict.fromkeys((model, model.rpartition("/")[2])):  # Gateways add "openai/".
        with suppress(LookupError):
            return float(genai_prices.calc_price(counts, name).total_price)
    return None
