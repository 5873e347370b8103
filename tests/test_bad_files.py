"""Every kind of file, saved in every way, through everything that reads it."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import chaos
from chaos.cli.main import main
from chaos.llm import cassette
from chaos.report.baseline import read_baseline
from tests.audit import transcripts
from tests.damage import SEEDED, misshapen
from tests.fuzz.conftest import draws_depend_on_the_seed_alone  # noqa: F401

SAMPLES = Path(__file__).parent / "samples"
SCHEMA = {"type": "object", "properties": {"café": {"enum": [1]}}, "required": ["café"]}
DATA = {
    "tools": [{"name": "order", "inputSchema": SCHEMA}],
    "transcript": transcripts.written(),
    **{
        kind: json.loads((SAMPLES / f"{kind}-1.json").read_text())
        for kind in ("report", "trial", "recording", "fault")
    },
}
SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n{text}\n".replace("\n", "\n \n").encode(),
}
SPOILT = {
    "empty": (lambda file, text: file.write_text(""), " is empty"),
    "cut": (lambda file, text: file.write_text(text[: text.rindex("\n")]), ", line 1: .*cut off"),
    "folder": (lambda file, text: file.mkdir(), ".* cannot be read"),
    "missing": (lambda file, text: None, " cannot be read: No such file"),
    "binary": (lambda file, text: file.write_bytes(b"\x89PNG\r\n"), ", line 1: This is not UTF-8"),
    "deep": (
        lambda file, text: file.write_text("[" * 9999 + "]" * 9999),
        ", line 1: .* more than 100 deep",
    ),
}


@pytest.fixture(
    params=[
        ("tools", chaos.load_tools),
        ("report", read_baseline),
        ("trial", chaos.load_trial),
        ("recording", cassette.load),
        ("tools", "diff {} {}"),
        ("transcript", "audit {}"),
        ("report", "show {}"),
        ("report", "compare {} {}"),
        ("trial", "show {}"),
    ],
    ids=lambda pair: f"{pair[0]} {getattr(pair[1], '__name__', pair[1])}",
)
def reader(request, capsys):
    kind, how = request.param

    def command(file):
        code = main([word.format(file) for word in how.split()])
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        if code == 2:
            raise ValueError(err)
        return code, out

    return kind, how if callable(how) else command


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mes données").mkdir()
    return tmp_path / "mes données" / "été 1.json"


def text_of(kind):
    return json.dumps(DATA[kind], indent=1, ensure_ascii=False)


def test_a_file_reads_the_same_however_it_was_saved(reader, file, tmp_path):
    kind, read = reader
    (clean := tmp_path / "clean.json").write_text(json.dumps(DATA[kind]))
    forms = [save(text_of(kind)) for save in SAVED.values()]
    if isinstance(DATA[kind], list):
        forms.append("\n".join(map(json.dumps, DATA[kind])).encode())

    for form in forms:
        file.write_bytes(form)
        assert read(file) == read(clean)


@pytest.mark.parametrize("how", SPOILT)
def test_a_corrupt_file_is_named_with_the_place_and_the_cause(reader, file, how):
    (kind, read), (spoil, words) = reader, SPOILT[how]
    spoil(file, text_of(kind))

    with pytest.raises(ValueError, match=f"été 1.json{words}"):
        read(file)


def test_a_file_of_another_kind_is_named(reader, file, request):
    kind, read = reader
    both = {"report", "trial"} if "show" in request.node.name else {kind}

    for other in sorted(DATA.keys() - both):
        file.write_text(text_of(other))
        with pytest.raises(ValueError, match=r"été 1\.json"):
            read(file)


@pytest.mark.parametrize("command", ["show {}", "compare {} {}", "merge {} --report={out}"])
@pytest.mark.parametrize(
    ("old", "value", "cause"),
    [
        ('"failing": 1', 10**30, f"failing is {10**30}, and must be from 0 to 10,000,000"),
        ('"steps": 4', 10**30, "trial 0 cannot be right: steps is 1000"),
        ('"attempts": 2', -1, "attempts is -1"),
        ('"detected_at": 3', 10**30, "detected_at is 1000"),
        ('"at": 1', 10**30, "a rescue cannot be right: at is 1000"),
        ('"dollars": null', 10**400, "report.runs[0].trials[0].dollars cannot have 401 digits"),
    ],
    ids=range(6),
)
def test_an_impossible_count_in_a_report_is_named(file, capsys, command, old, value, cause):
    file.write_text(text_of("report").replace(old, f"{old.partition(':')[0]}: {value}"))

    code = main([word.format(file, out=file.parents[1] / "out") for word in command.split()])

    err = capsys.readouterr().err
    assert (code, file.name in err, cause in err) == (2, True, True)


def test_a_stored_fault_reads_the_same_with_a_bom_and_crlf():
    text = text_of("fault")

    assert chaos.Fault.from_json("\ufeff" + text.replace("\n", "\r\n")) == chaos.Fault.from_json(
        text
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "stored fault is empty"),
        (text_of("fault")[:-2], "line 1: .* cut off"),
        ("[" * 9999 + "]" * 9999, "more than 100 deep"),
        (text_of("trial"), "not a stored fault"),
        (text_of("fault").replace("status", "state"), "ErrorReply do not fit: .*'state'"),
    ],
    ids=range(5),
)
def test_a_corrupt_fault_is_refused_with_its_cause(text, words):
    with pytest.raises(ValueError, match=words):
        chaos.Fault.from_json(text)


@SEEDED
@given(misshapen(DATA["fault"]))
def test_an_edited_fault_opens_or_is_refused(data):
    with suppress(ValueError):
        assert isinstance(chaos.Fault.from_json(json.dumps(data)), chaos.Fault)


@SEEDED
@given(
    st.sampled_from(
        [
            ("tools", "diff"),
            ("transcript", "audit"),
            ("report", "show"),
            ("report", "compare"),
            ("trial", "show"),
        ]
    ),
    st.data(),
)
def test_an_edited_file_opens_or_is_named(file, capsys, pair, data):
    kind, command = pair
    file.write_text(json.dumps(data.draw(misshapen(DATA[kind]))))

    code = main([command, *[str(file)] * (1 + (command in ("diff", "compare")))])

    err = capsys.readouterr().err
    assert "Traceback" not in err
    assert code != 2 or file.name in err
