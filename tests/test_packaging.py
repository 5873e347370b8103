import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("chaos/core/seeds.py", "import chaos.scoring.trial", "chaos.core is not allowed to import chaos.scoring"),
        ("chaos/transports/http.py", "from chaos import run", "chaos.transports is not allowed to import chaos.engine"),
        ("chaos/stray.py", "", "- chaos.stray"),
        ("faults/_writes.py", "from chaos.core.actions import Call", "faults is not allowed to import chaos.core"),
        ("chaos/cli/main.py", "import faults", "chaos is not allowed to import faults"),
    ],
)  # fmt: skip
def test_the_linter_refuses_an_import_out_of_order(tmp_path, file, line, complaint):
    for package in ("chaos", "faults"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("*.pyc"))
    with (tmp_path / file).open("a") as source:
        print(line, file=source)
    linter = Path(sys.executable).with_name("lint-imports")

    ran = subprocess.run(
        [linter, "--config", ROOT / "pyproject.toml"], cwd=tmp_path, capture_output=True, text=True
    )

    assert (ran.returncode, complaint in ran.stdout) == (1, True), ran.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, built from the sdist, and unpacked as pip would."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={folder}", str(ROOT)]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_adds_four_top_level_names(installed):
    names = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}

    assert names == {"_pytest_chaos_main.py", "chaos", "faults", "pytest_chaos.py"}
    assert (installed / "chaos/data/scenarios/shop/repo/cart.py").is_file()
    assets = "chaos/report/html/assets"
    assert set(os.listdir(installed / assets)) == set(os.listdir(ROOT / assets))


@pytest.mark.slow
def test_the_wheel_builds_a_missing_image_from_its_own_recipe(installed, docker):
    with (installed / "chaos/data/sandbox_images/Dockerfile").open("a") as recipe:
        recipe.write("LABEL from=wheel\n")
    program = (
        "from chaos.sandbox import default_image as image\n"
        f"image.NAME = 'pytest-chaos-wheel-{os.getpid()}'\n"
        "tag = image.ensure_image(lambda text: None)\n"
        "api = image.connect().api\n"
        "print(api.inspect_image(tag)['Config']['Labels'])\n"
        "api.remove_image(tag), api.remove_image(image.NAME)\n"
    )

    printed = subprocess.check_output([sys.executable, "-c", program], cwd=installed, text=True)

    assert printed.strip() == "{'from': 'wheel'}"
