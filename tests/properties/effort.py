"""Hypothesis settings for the properties. CHAOS_EFFORT=50 draws fifty times as many examples."""

import os

from hypothesis import HealthCheck, Phase, settings


def examples(count):
    return settings(
        max_examples=count * int(os.environ.get("CHAOS_EFFORT", "1")),
        derandomize=True,
        phases=(Phase.explicit, Phase.generate),
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
