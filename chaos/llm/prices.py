"""What tokens cost, from the data that genai-prices ships with."""

from contextlib import suppress

from chaos.core.conversation import Usage


def dollars(model: str, usage: Usage) -> float | None:
    """None if the model's price is not known."""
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
