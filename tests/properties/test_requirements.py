"""Requirements files as people save them."""

from hypothesis import given
from hypothesis import strategies as st

from tests.properties.effort import examples
from tests.repo.test_requirements import needs

LINES = {
    "a==1  # für später": "a",
    "b \\\n  --hash=sha256:00": "b",
    "-r més deps/one é.txt": "c",
    '-r "més deps/one é.txt"': "c",
    "-e ./més deps": "d",
    '-e "./més deps"': "d",
    "-e 'més deps/inner'": "e",
    "": None,
}
SAVED = st.tuples(
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)


def saved(text, encoding, newline, bom):
    return ("\ufeff" * (bom or encoding != "utf-8") + text.replace("\n", newline)).encode(encoding)


@examples(60)
@given(st.lists(st.sampled_from(list(LINES)), max_size=4), SAVED, SAVED)
def test_how_a_file_was_saved_changes_nothing(lines, one, other):
    found = needs(
        {
            "requirements.txt": saved("\n".join(lines), *one),
            "més deps/one é.txt": saved("c\n", *other),
            "més deps/pyproject.toml": saved(
                '[project]\ndependencies = ["d"]\n', "utf-8", *one[1:]
            ),
            "més deps/inner/setup.cfg": saved(
                "[options]\ninstall_requires =\n e", "utf-8", *one[1:]
            ),
        }
    )

    assert {each.name for each in found.packages} == {*map(LINES.get, lines)} - {None}


PARTS = [
    *"a.;[]\"'\\\n\0é@ #",
    "-r ",
    "-e ",
    "-c ",
    "-i ",
    "==1",
    "os_name ",
    "extra",
    "~=",
    "x://",
]


@examples(150)
@given(
    st.sampled_from(["requirements.txt", "pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO"]),
    st.lists(st.sampled_from(PARTS), max_size=8).map("".join) | st.binary(max_size=8),
)
def test_any_file_is_read_or_refused_by_name(name, content):
    refusal = ""

    try:
        needs({name: content})
    except ValueError as error:
        refusal = str(error)

    assert (
        not refusal
        or name in refusal
        or refusal.startswith(("The repo has no", "The requirements name"))
    )
