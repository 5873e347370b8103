"""Finding what a repo needs, fetching it, and installing the repo itself."""

import io
import tarfile
import zipfile

import pytest
from packaging.markers import default_environment

import chaos
from chaos.repo.files import File, overlay
from chaos.repo.requirements import find_requirements
from chaos.repo.wheel_download import fetch_wheels

# No host runs this project on Python 3.9.
MARKERS = {**default_environment(), "python_version": "3.9", "python_full_version": "3.9.2"}
TARGET = {"markers": MARKERS, "glibc": "2.31"}
PROJECT = '[project]\nname = "own"\n'


def needs(files, *given):
    data = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    return find_requirements(
        overlay({}, {path: File(each) for path, each in data.items()}), given, MARKERS
    )


def listed(text, **others):
    return {"requirements.txt": text, **{f"{name}.txt": each for name, each in others.items()}}


DECLARED = {
    "comments": (listed("# one\n\na==1  # two\n--no-binary :all:\n"), "a==1"),
    "hashes": (listed("a==1 \\\n  --hash=sha256:00 \\\n  --hash=sha256:11\nb"), "a==1 b"),
    "markers": (listed('a; python_version < "3.10"\nb; python_version >= "3.10"'), "a"),
    "a BOM and CRLF": (listed("\ufeffa==1 \\\r\n --hash=sha256:00\r\nb\r\n"), "a==1 b"),
    "UTF-16": (listed("a\r\nb\r\n".encode("utf-16")), "a b"),
    "includes, each from its own folder and in a circle": (
        {**listed("-r in/a.txt"), "in/a.txt": "a\n-rb.txt", "in/b.txt": "b\n--requirement=a.txt"},
        "a b",
    ),
    "the repo with an extra": (
        {**listed("-e .[x]"), "pyproject.toml": PROJECT + 'optional-dependencies = {x = ["a"], y = ["b"]}'},
        "a",
    ),
    "folders, with no dot or with a marker": (
        {
            **listed('-e libs/one\n./two ; python_version > "3.9"'),
            "libs/one/setup.py": 'setup(install_requires=["a"])',
            "two/setup.py": 'setup(install_requires=["b"])',
        },
        "a",
    ),
    "a file for tests before one for development": (
        {"requirements/test.txt": "a", "requirements-dev.txt": "b"},
        "a",
    ),
    "a file for development": ({"requirements-dev.txt": "b"}, "b"),
    "extras that name the project itself": (
        {"pyproject.toml": PROJECT + 'dependencies = ["a"]\n[project.optional-dependencies]\ntest = ["Own[x]"]\nx = ["b"]\ndocs = ["c"]'},
        "a b",
    ),
    "groups": (
        {"pyproject.toml": '[dependency-groups]\ntest = ["a", {include-group = "x"}]\nx = ["b"]\ndev = ["c"]'},
        "a b",
    ),
    "setuptools' dynamic files": (
        {
            "pyproject.toml": '[tool.setuptools.dynamic]\ndependencies = {file = "a.in"}\noptional-dependencies.test = {file = ["b.in"]}',
            "a.in": "a",
            "b.in": "b",
        },
        "a b",
    ),
    "poetry's ranges and groups": (
        {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.9"\na = "^0.2.1"\nb = "~1.2"\nc = {version = "1", optional = true}\n[tool.poetry.group.test.dependencies]\nd = {version = "2.0", extras = ["x"]}'},
        "a<0.3,>=0.2.1 b<1.3,>=1.2 d[x]==2.0",
    ),
    "poetry's extras": (
        {"pyproject.toml": '[tool.poetry]\ndependencies.a = {version = "1", optional = true}\nextras.test = ["a"]'},
        "a==1",
    ),
    "poetry's git dependency": (
        {"pyproject.toml": '[tool.poetry.dependencies]\na = {git = "file:///a", tag = "v1"}'},
        "a@git+file:///a@v1",
    ),
    "pdm": ({"pyproject.toml": '[tool.pdm.dev-dependencies]\ntest = ["a"]'}, "a"),
    "setup.cfg": (
        {"setup.cfg": "[options]\ninstall_requires =\n  a>=1\n  b\n[options.extras_require]\ntesting = file: c.in, d.in", "c.in": "c", "d.in": "d"},
        "a>=1 b c d",
    ),
    "setup.cfg with CR alone": ({"setup.cfg": "[options]\rinstall_requires =\r  a\r  b\r"}, "a b"),
    "setup.py, which is not run": (
        {"setup.py": 'raise SystemExit\nNEEDS = ["a"]\nsetup(name="own", install_requires=NEEDS, tests_require=["b", "own"], version=read())'},
        "a b",
    ),
    "setup.py's markers": (
        {"setup.py": """setup(extras_require={':python_version<"3.10"': ["a"], ':python_version<"3"': ["b"]})"""},
        "a",
    ),
    "extras in one file and dependencies in another": (
        {"pyproject.toml": PROJECT + 'optional-dependencies.test = ["b"]', "setup.py": 'setup(install_requires=["a"])'},
        "a b",
    ),
    "an sdist's PKG-INFO": (
        {"PKG-INFO": 'Name: own\nRequires-Dist: a\nRequires-Dist: b; extra == "test"\nRequires-Dist: c; extra == "docs"', "setup.py": "setup(install_requires=read())"},
        "a b",
    ),
}  # fmt: skip


@pytest.mark.parametrize("form", DECLARED)
def test_requirements_are_found_where_projects_declare_them(form):
    files, expected = DECLARED[form]

    assert sorted(str(each).replace(" ", "") for each in needs(files).packages) == expected.split()


def test_a_constraint_limits_a_version_and_installs_nothing():
    found = needs(listed("-c pins.txt\na", pins="a==1\n-r more.txt", more="b<2"))

    assert ([each.name for each in found.packages], found.constraints) == (["a"], ["a==1", "b<2"])


def test_given_requirements_take_the_place_of_the_repos():
    found = needs(listed("not a requirement", other="b"), "a", "-r other.txt")

    assert [each.name for each in found.packages] == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (listed("a = 1"), "'a = 1' in requirements.txt is not a valid requirement.*requirements="),
        (listed("-r bsae.txt", base=""), "no file bsae.txt.*base.txt"),
        (listed("-e ../other"), "../other/, which is not a folder of the repo"),
        (listed("-e .[tset]"), "no extra 'tset'"),
        (
            {"setup.cfg": "[options]\ninstall_requires =\na"},
            "(?s)setup.cfg cannot be read.*line +3",
        ),
        ({"pyproject.toml": "[project"}, "pyproject.toml cannot be read"),
    ],
)
def test_a_bad_line_is_refused_by_name(files, message):
    with pytest.raises(ValueError, match=message):
        needs(files)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder that is the host's only index, and an empty cache."""
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "index"


def add_wheel(folder, name, *requires):
    path, info = folder / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1"]
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(
            f"{info}/METADATA", "\n".join(headers + [f"Requires-Dist: {r}" for r in requires])
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return path


def names_in(folder):
    return sorted(path.name.partition("-")[0] for path in folder.glob("*.whl"))


def test_wheels_are_fetched_once_and_for_the_sandboxs_python(index):
    add_wheel(index, "top", 'old; python_version < "3.10"', 'new; python_version >= "3.10"')
    add_wheel(index, "old")
    add_wheel(index, "new")
    messages = []

    first = fetch_wheels(needs({}, "top"), TARGET, messages.append)
    for wheel in index.iterdir():
        wheel.unlink()
    second = fetch_wheels(needs({}, "top"), TARGET, messages.append)

    assert names_in(first) == names_in(second) == ["old", "top"]
    assert messages == ["Fetching wheels for top. This happens once."]


def test_a_dependency_that_is_published_only_as_source_is_built(index, tmp_path):
    add_wheel(index, "top", "plain>=1")
    built = add_wheel(tmp_path, "plain")
    members = {
        "pyproject.toml": b'[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]',
        "own.py": f"import shutil\ndef build_wheel(to, *_):\n    shutil.copy({built.name!r}, to)\n    return {built.name!r}".encode(),
        built.name: built.read_bytes(),
    }
    with tarfile.open(index / "plain-1.tar.gz", "w:gz") as sdist:
        for name, data in members.items():
            member = tarfile.TarInfo(f"plain-1/{name}")
            member.size = len(data)
            sdist.addfile(member, io.BytesIO(data))

    assert names_in(fetch_wheels(needs({}, "top"), TARGET, print)) == ["plain", "top"]


def test_a_package_that_no_index_has_is_refused_with_the_fix(index):
    with pytest.raises(ValueError, match=r"(?s)found for absent.*requirements=.*wheels="):
        fetch_wheels(needs({}, "absent"), None, print)


@pytest.mark.slow
def test_the_repo_is_installed_and_an_agent_can_install_it_again(chaos_repo, docker, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/own.py").write_text(
        "from importlib.metadata import version\ndef main():\n    print('is', version('own'))\n"
    )
    (tmp_path / "pyproject.toml").write_text(
        f'{PROJECT}version = "1.2"\ndescription = ""\nscripts.greet = "own:main"\n'
        '[build-system]\nrequires = ["flit_core<4"]\nbuild-backend = "flit_core.buildapi"\n'
    )
    repo = chaos_repo(chaos.RepoScenario(tmp_path, "Release it.", sandbox=docker))

    assert repo.shell("greet")["output"] == "is 1.2\n"
    repo.edit_file("pyproject.toml", "1.2", "1.3")
    assert repo.shell("pip install -q -e . && greet")["output"] == "is 1.3\n"
