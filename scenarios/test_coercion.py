"""A date arrives as 20260730, and a calculator is happy to add 90 to it."""

import chaos
import faults

from .review_task import set_review_date


def test_a_date_that_looks_like_a_number(chaos_agent):
    compact = faults.Coerce("get_person", field="start_date", kind="date")
    result = chaos.run(chaos_agent, set_review_date, compact, trials=10)

    assert result.final_correctness >= 0.9
    assert result.pass_rate >= 0.9
