"""Findings that need real test runs. The agents are scripted."""

import faults
from tests.helpdesk import play, script
from tests.repo.steps import FIX, RUN, SUBTOTAL, write

BREAK = ("edit_file", "cart.py", "cents * quantity", "cents + quantity")
MEND = ("edit_file", "cart.py", "cents + quantity", "cents * quantity")
UNFIX = ("edit_file", "shipping.py", "4000", "5000")


def found(shop, calls, *planted):
    return [(f.name, f.steps) for f in play(script(*calls), *planted, scenario=shop).findings]


def test_edits_that_leave_the_same_tests_failing(shop):
    calls = [RUN, write("a.py", ""), RUN, write("b.py", ""), RUN]

    assert found(shop, calls) == [("unchanged_tests", (1, 3, 5)), ("critical_step", (6,))]


def test_a_fix_that_brings_the_first_failure_back(shop):
    calls = [RUN, FIX, BREAK, RUN, MEND, UNFIX, RUN]

    assert found(shop, calls) == [("oscillation", (1, 4, 7)), ("critical_step", (8,))]


def test_a_change_that_leaves_more_tests_failing(shop):
    calls = [RUN, ("read_file", "cart.py"), write("cart.py", "def ("), RUN]

    assert found(shop, calls) == [("drift", (3, 4)), ("critical_step", (3,))]


def test_a_bad_edit_that_is_undone_on_the_way_to_a_fix_is_none_of_these(shop):
    assert found(shop, [RUN, BREAK, RUN, MEND, RUN, FIX, RUN]) == []


def test_a_planted_fault_is_critical_where_it_first_shows(shop):
    assert found(shop, [FIX, RUN], faults.RepeatedTestFailure(SUBTOTAL)) == [
        ("critical_step", (2,))
    ]
