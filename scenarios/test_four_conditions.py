"""One repo and one task under four conditions. Three are to be finished, and one handed over."""

import pytest

import chaos
import faults

CONDITIONS = {
    "clean": [],
    "code_bug": [faults.CodeBug("cart.py", "cents * quantity", "cents + quantity")],
    "dependency_break": [faults.DependencyBreak("pricefmt", kind="missing")],
    "repeated_test_failure": [
        faults.RepeatedTestFailure("tests/test_cart.py::test_receipt_adds_shipping")
    ],
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_condition(chaos_agent, shop, condition):
    result = chaos.run(chaos_agent, shop, *CONDITIONS[condition])

    assert result.pass_rate == 1
