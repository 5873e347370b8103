import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos import ToolError
from chaos.repo.text_replacement import as_read, replace

CODE = "LIMIT = 5000\n\ndef f(x):\n    y = x + 1\n    return y\n\ndef g(y):\n    return y\n"


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("a b c", "b", "", "a  c"),
        ("a\r\nb\r\n", "a\nb", "1\n2", "1\r\n2\r\n"),
        ("a\r\nb", "b", "1\n2", "a\r\n1\r\n2"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\nb\r\nc\n", "b", "1\n2", "a\n1\r\n2\r\nc\n"),
        ("a\nb\r\nc\n", "a\nb\nc", "a\nb\nd", "a\nb\r\nd\n"),
        ("a\nb\n", "a\r\nb", "1\r\n2", "1\n2\n"),
        ("a\r\n", "a\r\n", "a\n", "a\n"),
        ("\ufeffa\n", "a", "b", "\ufeffb\n"),
        ("\ufeffa\n", "\ufeffa", "b", "\ufeffb\n"),
        ("\ufeffa\n", "\ufeffa", "a", "a\n"),
        (
            "\udce2\udc82 \udce9=1 \udce8",
            "\ufffd=1 \ufffd",
            "\ufffd=2 \ufffd",
            "\udce2\udc82 \udce9=2 \udce8",
        ),
    ],
)
def test_an_edit_keeps_line_ends_and_bytes(text, old, new, expected):
    assert replace("f", text, old, new) == expected


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (CODE, "", "x", "write_file"),
        (CODE, "LIMIT", "LIMIT", "the same"),
        (CODE, "return y", "x", "2 times, at lines 5, 8"),
        ("aaa", "aa", "x", "2 times, at line 1"),
        ("a\nb a\r\nb", "a\nb", "x", "2 times"),
        (CODE, "LIMIT=5000", "", "white space.*\n  line 1: 'LIMIT = 5000'$"),
        (CODE, "def f(x):\n\ty = x + 1", "", "indentation.*\n.*\n  line 4: '    y = x . 1'$"),
        (CODE, "  3\tdef f(x):\n  4\t    y = x + 1\n", "", "line numbers"),
        (CODE, "y = x - 1", "y = x + 1", "already there, at line 4"),
        (CODE, "LIMIT = 4000", "", "closest line is:\n  line 1: 'LIMIT = 5000'"),
        (CODE, "def g(y):\n    return z", "", "closest lines are:\n  line 7: .*\n  line 8"),
        (CODE, "###", "", "does not hold the text '###'. Read the file again"),
        ("\udce9 \udce8", "\ufffd \ufffd", "\ufffd", "not UTF-8"),
    ],
)
def test_a_failed_edit_says_why(text, old, new, message):
    with pytest.raises(ToolError, match=message) as refusal:
        replace("f", text, old, new)

    assert refusal.value.status == 400


@pytest.mark.parametrize(
    ("line", "old", "message"),
    [
        ("value_{0} = compute({0})\r\n", "value_70000 = compote(70000)", "line 70001"),
        ("a" * 25, "a" * 5000, "over 100 times"),
        ("word {0} and some others ", "word 7 and some other ones", "does not hold"),
    ],
    ids=["many lines", "many matches", "one line"],
)
def test_a_large_file_gets_a_short_answer(line, old, message):
    with pytest.raises(ToolError, match=message) as refusal:
        replace("f", "".join(map(line.format, range(80_000))), old, "")

    assert len(refusal.value.message) < 1000


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(st.lists(st.sampled_from(b"a\x80\x90\xa0\xbf\xc2\xe0\xe2\xed\xf0\xf1\xf4\xff")).map(bytes))
def test_text_is_matched_as_it_was_shown(data):
    assert as_read(data.decode("utf-8", "surrogateescape")) == data.decode("utf-8", "replace")
