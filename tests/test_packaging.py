import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import chaos

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core",
    "scoring",
    "report",
    "repo",
    "doors",
    "adapters",
    "mocks",
    "fixes",
    "engine",
    "lab",
    "plugin",
    "cli",
]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_each_layer_imports_only_from_those_above_it():
    upward = [
        (file.name, name)
        for place, layer in enumerate(LAYERS)
        for file in (ROOT / "chaos" / layer).rglob("*.py")
        for name in imports(file)
        if name.startswith("chaos.") and name.split(".")[1] not in LAYERS[: place + 1]
    ]

    assert upward == []


def test_the_catalogue_uses_only_public_names():
    used = {name for file in (ROOT / "faults").glob("*.py") for name in imports(file)}

    assert {name[6:] for name in used if name.startswith("chaos.")} <= set(chaos.__all__)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, built from the sdist, and unpacked as pip would."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={folder}", str(ROOT)]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_adds_three_top_level_names(installed):
    names = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}

    assert names == {"chaos", "faults", "pytest_chaos.py"}
    assert (installed / "chaos/data/scenarios/shop/repo/cart.py").is_file()
    assets = "chaos/report/page/assets"
    assert set(os.listdir(installed / assets)) == set(os.listdir(ROOT / assets))


def test_the_wheel_builds_a_missing_image_from_its_own_recipe(installed, docker):
    with (installed / "chaos/data/sandbox_images/Dockerfile").open("a") as recipe:
        recipe.write("LABEL from=wheel\n")
    program = (
        "from chaos.repo.sandbox import image\n"
        f"image.NAME = 'pytest-chaos-wheel-{os.getpid()}'\n"
        "tag = image.ensure_image(lambda text: None)\n"
        "api = image.connect().api\n"
        "print(api.inspect_image(tag)['Config']['Labels'])\n"
        "api.remove_image(tag), api.remove_image(image.NAME)\n"
    )

    printed = subprocess.check_output([sys.executable, "-c", program], cwd=installed, text=True)

    assert printed.strip() == "{'from': 'wheel'}"
