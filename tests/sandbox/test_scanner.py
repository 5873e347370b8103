import random
import subprocess

import pytest

from chaos.repo.files import read_tree
from chaos.sandbox.inside import watcher
from chaos.sandbox.inside.scanner import FileScanner


@pytest.mark.parametrize("notified", [True, False])
def test_the_scanner_misses_no_change(tmp_path, monkeypatch, notified):
    if not notified:
        monkeypatch.setattr(watcher.InotifyWatcher, "touched", lambda self: None)
    scanner, rng, seen = FileScanner(str(tmp_path), skip=()), random.Random(1), {}
    paths = ["a", "b", "a/a", "a/b", "b/a", "a/a/a"]
    forms = ["mkdir -p {0}", "echo {2} > {0}", "echo {2} > {0}", "rm -rf {0}", "mv {0} {1}"]
    forms += ["ln -s {2} {0}", "ln {0} {1}", "chmod 7{2}0 {0}", "rm -rf {0}; mkdir {0}"]

    for _ in range(120):
        commands = (
            rng.choice(forms).format(*rng.sample(paths, 2), rng.randrange(8)) for _ in range(3)
        )
        subprocess.run(
            "; ".join(commands), shell=True, cwd=tmp_path, capture_output=True, check=False
        )
        removed, written = scanner.scan(full=False)
        truth = read_tree(tmp_path)
        seen = {path: file for path, file in seen.items() if path not in removed}
        seen |= {path: truth[path] for path, _ in written}

        assert seen == truth
