"""Findings that need real test runs. The agents are scripted."""

import faults
from tests.helpdesk import play, script
from tests.repo.steps import FIX, RUN, SUBTOTAL, write

ADD_BUG = ("edit_file", "cart.py", "cents * quantity", "cents + quantity")
FIX_BUG = ("edit_file", "cart.py", "cents + quantity", "cents * quantity")
UNFIX = ("edit_file", "shipping.py", "4000", "5000")


def findings(shop, calls, *planted):
    return [(f.name, f.steps) for f in play(script(*calls), *planted, scenario=shop).findings]


def test_edits_that_leave_the_same_tests_failing_are_reported(shop):
    calls = [RUN, write("a.py", ""), RUN, write("b.py", ""), RUN]

    assert findings(shop, calls) == [("unchanged_tests", (1, 3, 5)), ("critical_step", (6,))]


def test_bringing_the_first_failure_back_is_oscillation(shop):
    calls = [RUN, FIX, ADD_BUG, RUN, FIX_BUG, UNFIX, RUN]

    assert findings(shop, calls) == [("oscillation", (1, 4, 7)), ("critical_step", (8,))]


def test_a_change_that_leaves_more_tests_failing_is_drift(shop):
    calls = [RUN, ("read_file", "cart.py"), write("cart.py", "def ("), RUN]

    assert findings(shop, calls) == [("drift", (3, 4)), ("critical_step", (3,))]


def test_a_bad_edit_that_is_undone_before_the_fix_is_no_finding(shop):
    assert findings(shop, [RUN, ADD_BUG, RUN, FIX_BUG, RUN, FIX, RUN]) == []


def test_a_planted_fault_is_critical_where_it_first_shows(shop):
    assert findings(shop, [FIX, RUN], faults.RepeatedTestFailure(SUBTOTAL)) == [
        ("critical_step", (2,))
    ]
