import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaos.core import input_limits
from chaos.core.documents import DocumentError, read_documents
from tests.damage import SEEDED, damaged
from tests.fuzz.conftest import draws_depend_on_the_seed_alone  # noqa: F401


def read(tmp_path, data):
    file = tmp_path / "log.json"
    file.write_bytes(data)
    return [(each.line, each.value) for each in read_documents(file)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_json_lines_are_read_however_they_were_saved(tmp_path, encoding, newline):
    text = '{"a": "é\u2028"}\n\n \n\ufeff[\n1\n]\n2\n'.replace("\n", newline)

    assert read(tmp_path, text.encode(encoding)) == [(1, {"a": "é\u2028"}), (4, [1]), (7, 2)]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b" \n", " is empty"),
        (
            b'{}\n{"a": oops}\n',
            ", line 2: This is not JSON. Expecting value at column 7, near 'oops}'",
        ),
        (b'{}\n{"a": 1\n{}\n', ", line 3: .* starts on line 2"),
        (b'{}\n{"a": [1,\n', ", line 2: .* cut off"),
        (b'{}\n"caf\xe9"', ", line 2: This is not UTF-8"),
        (gzip.compress(b"{}"), ", line 1: .* uncompressed"),
        (b'{"a": 1, "a": 2}', ", line 1: .* two values for 'a'"),
        (b"[" * 101 + b"]" * 101, ", line 1: .* more than 100 deep"),
        (b"\n" + b"[" * 100_000, ", line 2: .* more than 100 deep"),
        (b"9" * 5000, ", line 1: .* 5000 digits"),
        (b"\x1b[2J", r", line 1: .* near '\\x1b"),
    ],
    ids=range(11),
)
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, data, words):
    with pytest.raises(DocumentError, match=f"log.json{words}"):
        read(tmp_path, data)


def test_a_missing_file_a_folder_and_a_huge_file_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(input_limits, "FILE_BYTES", 4)

    with pytest.raises(DocumentError, match="nothing cannot be read: No such file"):
        read_documents(tmp_path / "nothing")
    with pytest.raises(DocumentError, match="Is a directory"):
        read_documents(tmp_path)
    with pytest.raises(DocumentError, match="is larger than"):
        read(tmp_path, b"12345")
    assert read(tmp_path, b"1234") == [(1, 1234)]


def read_yaml(tmp_path, text):
    file = tmp_path / "api"
    file.write_text(text)
    return [each.value for each in read_documents(file, yaml=True)]


def test_yaml_means_what_the_same_json_would(tmp_path):
    text = "on: [no, 2024-01-05, 12:30, 007, 1_000, =, '1', !!str 2]\n200: [1e3, -4, true, ~]\n---\n---\n- 1"

    assert read_yaml(tmp_path, text) == [
        {
            "on": ["no", "2024-01-05", "12:30", "007", "1_000", "=", "1", "2"],
            "200": [1000.0, -4, True, None],
        },
        [1],
    ]


def test_yaml_merges_yield_to_a_mappings_own_keys(tmp_path):
    (value,) = read_yaml(tmp_path, "a: &a {x: 1, y: 1}\nb: {y: 2, <<: [*a, {x: 3, z: 3}]}")

    assert value["b"] == {"x": 1, "y": 2, "z": 3}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "Aliases repeat",
        ),
        ("a: &a [*a]", r"line 1: The alias \*a"),
        ("a: " + "[" * 101 + "]" * 101, "more than 100 deep"),
        ("a: !!python/name:len ''", "has no meaning in JSON"),
        ("a: 1\na: 2", "line 2: There are two values for 'a'"),
        ("a: 1\n\tb: 2", "line 2: This is neither JSON nor YAML"),
        ("a: 1\nb: \x00", "line 2: YAML does not allow"),
        ("? [a]\n: 1", "A key must be text"),
        ('{"a": tru}', "This is not JSON"),
        ("# nothing", "is empty"),
    ],
    ids=range(10),
)
def test_bad_yaml_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(DocumentError, match=words):
        read_yaml(tmp_path, text)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(
            100 * input_limits.FILE_BYTES
        )  # It takes no room, and would not fit in memory.

    with pytest.raises(DocumentError, match=r"huge\.json is larger than 1 GiB"):
        read_documents(tmp_path / "huge.json")


def test_aliases_of_a_long_text_count_by_its_length(tmp_path):
    text = f"a: &a {'x' * 100_000}\nb: &b [{'*a, ' * 100}]\nc: [{'*b, ' * 100}]"

    with pytest.raises(DocumentError, match="line 3: Aliases repeat"):
        read_yaml(tmp_path, text)


TEXTS = [
    '{"a": [1, "é", null]}\n{"b": {}}\n',
    "a: &a [1, 'é']\nb:\n  <<: {c: *a}\n  d: !!int 0x1f\n---\n- |\n  e\n",
]
SAVED = [text.encode(encoding) for text in TEXTS for encoding in ("utf-8", "utf-16")]


@SEEDED
@given(st.binary() | st.sampled_from(SAVED).flatmap(damaged), st.booleans())
def test_any_bytes_give_json_data_or_an_error_that_names_the_file(tmp_path, data, yaml):
    (file := tmp_path / "any").write_bytes(data)

    try:
        said = json.dumps([each.value for each in read_documents(file, yaml=yaml)])
    except DocumentError as error:
        said = str(error)

    assert said.startswith(("[", str(file)))
    assert said != "[]"
