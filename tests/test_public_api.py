import difflib

from tests import public_api


def test_the_public_api_is_the_one_in_the_file():
    pinned = public_api.FILE.read_text(encoding="utf-8").splitlines()
    now = public_api.text().splitlines()

    assert pinned == now, "\n".join(
        [
            *difflib.unified_diff(pinned, now, public_api.FILE.name, "the code", lineterm=""),
            "A line with - breaks users: put it back, or if they gain, give the upgrade step in CHANGELOG.md. If there are only additions, and they are "
            "meant to be public, run: python -m tests.public_api",
        ]
    )
