import pytest

import faults
from chaos.cli.main import main

THEIRS = '''
from dataclasses import dataclass
from chaos import ToolFault
from faults import Slow

@dataclass(frozen=True)
class Gremlin(ToolFault):
    """It chews the cable.

    Attributes:
        teeth: How many it has.
    """

    family = "pests"
    teeth: int = 3
'''


def test_every_fault_is_listed_once_under_its_family(capsys):
    assert main(["faults"]) == 0
    *groups, _ = (part.splitlines() for part in capsys.readouterr().out.split("\n\n"))
    listed = [line.split()[0] for lines in groups for line in lines[1:] if line[2] != " "]

    assert [lines[0] for lines in groups] == [
        "Writes",
        "Queues",
        "Errors",
        "Data",
        "Model",
        "Repos",
    ]
    assert sorted(listed) == sorted(set(faults.__all__) - {"ALWAYS"})


@pytest.mark.parametrize("name", sorted(set(faults.__all__) - {"ALWAYS"}))
def test_every_setting_is_explained(capsys, name):
    assert main(["faults", name.lower()]) == 0
    table = capsys.readouterr().out.rpartition("\n\n")[2].replace("\n    ", "  ")

    assert [row for row in table.splitlines() if "  " not in row.strip()] == []


def test_an_unknown_name_gets_the_nearest(capsys):
    assert main(["faults", "SilentNop"]) == 2
    assert "Did you mean 'SilentNoop'" in capsys.readouterr().err


def test_a_third_partys_catalogue_is_listed_and_a_broken_one_named(capsys, tmp_path, monkeypatch):
    (tmp_path / "their_faults.py").write_text(THEIRS)
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[chaos.faults]\na = their_faults\nb = not_there\n")
    monkeypatch.syspath_prepend(tmp_path)

    assert (main(["faults"]), main(["faults", "Gremlin"])) == (0, 0)
    out, err = capsys.readouterr()

    assert "Pests\n  their_faults.Gremlin  It chews the cable." in out
    assert "teeth=3" in out
    assert "their_faults.Slow" not in out
    assert "not_there cannot be loaded" in err


def test_a_tier_that_depends_on_settings_is_said_to(capsys):
    main(["faults", "DependencyBreak"])

    assert "Its default tier depends on its settings." in capsys.readouterr().out
