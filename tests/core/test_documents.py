import gzip

import pytest

from chaos.core import documents
from chaos.core.documents import DocumentError, read_documents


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
    monkeypatch.setattr(documents, "LARGEST", 4)

    with pytest.raises(DocumentError, match="nothing cannot be read: No such file"):
        read_documents(tmp_path / "nothing")
    with pytest.raises(DocumentError, match="Is a directory"):
        read_documents(tmp_path)
    with pytest.raises(DocumentError, match="is larger than"):
        read(tmp_path, b"12345")
    assert read(tmp_path, b"1234") == [(1, 1234)]
