"""The host's parsing of what a sandbox sends: frames, and reports of test runs."""

import io
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from chaos.core.errors import SandboxError
from chaos.repo.command_result import CommandResult, read_run, with_unittest_results
from chaos.sandbox.inside.runner import frames
from chaos.sandbox.session import Launch, SandboxLimits, SandboxSession, _frame
from tests.properties.effort import examples

MESSAGES = st.tuples(
    st.dictionaries(st.sampled_from(["do", "path", "é\ud800"]), st.text(max_size=3)),
    st.binary(max_size=9),
)


class Recorded:
    """A sandbox runner that sends these bytes and then nothing. Reading further would hang."""

    def __init__(self, said):
        self._said = io.BytesIO(_frame({}, b"") * 2 + said)
        self.starved = False

    def receive(self, size):
        data = self._said.read(size)
        self.starved |= len(data) < size
        return data

    def session(self):
        pipe = SimpleNamespace(send=len, receive=self.receive, stderr_tail=str, close=str)
        return SandboxSession(
            SimpleNamespace(name="x", limits=SandboxLimits(), launch=lambda: Launch(pipe)), 1
        )


@examples(60)
@given(st.lists(MESSAGES, max_size=3), MESSAGES, st.integers(1, 30))
def test_both_sides_read_whole_frames_and_never_part_of_one(whole, last, lost):
    said = b"".join(_frame(*each) for each in whole) + _frame(*last)[:-lost]
    session = Recorded(said).session()

    assert list(frames(io.BytesIO(said))) == whole
    assert [session.ask("x") for _ in whole] == whole
    with pytest.raises(SandboxError, match="stopped answering"):
        session.ask("x")


@examples(60)
@given(st.text("Welcome!\n 1.é", min_size=1), MESSAGES)
def test_stray_text_before_a_reply_is_an_error_and_no_long_wait(banner, message):
    runner = Recorded(banner.encode() + _frame(*message))

    with pytest.raises(SandboxError, match="writes to stdout"):
        runner.session().ask("x")
    assert not runner.starved


CASES = st.lists(
    st.tuples(
        st.sampled_from(["a", "a[2]", "a[3]", "", "é<", "/home/dev/project/a"]),
        st.sampled_from([None, "failure", "error", "skipped"]),
    ),
    min_size=1,
    max_size=6,
)


def junit(cases, encoding="utf-8"):
    suite = ElementTree.Element("testsuite")
    for name, trouble in cases:
        case = ElementTree.SubElement(suite, "testcase", name=name)
        if trouble:
            ElementTree.SubElement(case, trouble)
    return ElementTree.tostring(suite, encoding, xml_declaration=True)


def read(report):
    reports = [report.decode("latin-1")]
    return read_run({"exit_code": 0, "output": "", "test_runs": [], "reports": reports})


@examples(100)
@given(CASES, st.sampled_from(["utf-8", "utf-16", "iso-8859-1"]))
@example([("a[2]", "failure"), ("a", None), ("a", None)], "utf-8")
def test_no_test_in_a_junit_report_hides_another(cases, encoding):
    ran = read(junit(cases, encoding))

    outcomes = {None: "passed", "skipped": "skipped"}
    assert list(ran.outcomes.values()) == [outcomes.get(each, "failed") for _, each in cases]


@examples(100)
@given(CASES, st.integers(0, 300), st.integers(0, 20), st.binary(max_size=4))
def test_a_corrupt_report_is_read_or_counts_as_an_unfinished_run(cases, place, lost, put):
    report = junit(cases)
    place %= len(report)

    ran = read(report[:place] + put + report[place + lost :])

    assert ran.finished != ("The JUnit report cannot be read" in ran.output)
    assert ran.finished or not ran.ids("passed")


OUTPUT = [
    "Ran 2 tests in 0.1s\n",
    "FAIL: test_a (m.T.test_a)\n",
    "ERROR: ",
    "x (",
    ".",
    ")\n",
    "OK",
]


@examples(60)
@given(st.lists(st.sampled_from(OUTPUT) | st.text(max_size=2)).map("".join))
def test_output_alone_never_shows_that_a_test_passed(output):
    ran = with_unittest_results(CommandResult(0, output), ["m.py::T::test_a"])

    assert set((ran.outcomes or {}).values()) <= {"failed"}
