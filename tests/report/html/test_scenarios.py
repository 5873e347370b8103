from chaos.report.html.agent_data import scenario_names
from chaos.report.report_records import RunRecord


def test_a_scenario_is_named_by_its_test_less_the_parameters_that_choose_a_fault():
    def run(test, fault):
        return RunRecord(
            test=test, number=1, agent="a", faults=(fault,), seed=0, min_share=0, again=""
        )

    grid = [run(f"a.py::test_pay[{f}-{s}]", f) for f in ("noop", "lag") for s in ("card", "cash")]
    runs = [*grid, run("a.py::test_mail", "noop"), run("b.py::test_mail", "noop")]

    names = {*scenario_names(runs).values()}

    assert names == {"pay[card]", "pay[cash]", "a.py::test_mail", "b.py::test_mail"}
