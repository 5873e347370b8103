import json

import pytest

from chaos.cli.main import main
from tests.fuzz.findings import fails

PLANTED = "tests.fuzz.buggy_worlds"
QUICK = ["--examples=3", "--seed=1", "--tool=get_order"]


def test_findings_exit_1_with_a_line_to_paste(capsys):
    assert main(["fuzz", f"{PLANTED}:HidesErrors", *QUICK, "--json"]) == 1

    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["check"], finding["arguments"]) == ("hidden_error", {"order_id": ""})
    assert fails(finding["line"])


def test_a_check_that_is_switched_off_is_named(capsys):
    assert main(["fuzz", f"{PLANTED}:HidesErrors", *QUICK, "--skip=hidden_error"]) == 0
    assert "Switched off: hidden_error" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([f"{PLANTED}:Shp"], "Did you mean 'Shop'"),
        ([f"{PLANTED}:uuid"], "must be a function"),
        ([f"{PLANTED}:Shop", "--seconds=0"], "above 0"),
        (["./no-such-server"], "cannot be used"),
    ],
)
def test_bad_input_exits_2(words, message, capsys):
    assert main(["fuzz", *words]) == 2
    assert message in capsys.readouterr().err
