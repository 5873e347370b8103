"""The user's own image or Dockerfile."""

import io
import os
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from chaos.core.errors import SandboxError
from chaos.sandbox import (
    default_image,
    derived_image,
    host_pip_and_pytest,
    probe_container,
    user_image,
)
from chaos.sandbox.build_context import context_files
from chaos.sandbox.docker_client import connect
from chaos.sandbox.dockerfile_parser import read_inputs
from chaos.sandbox.selection import choose
from tests.conftest import require

pytestmark = pytest.mark.slow

PACK_A_SHELL = """
tools="/bin/sh /bin/cat /bin/env /bin/grep /bin/ls /bin/touch"
tar -ch $tools $(ldd $tools | grep -o '/[^ ]*\\.so[^ ]*' | sort -u)
"""


def quiet(text):
    pass


@pytest.fixture(scope="module")
def client():
    require("docker")
    with closing(connect()) as client:
        yield client


@pytest.fixture(scope="module")
def shell_files(client):
    argv = ["sh", "-c", PACK_A_SHELL]
    with probe_container.container(client, default_image.current_tag(), argv, user="1000") as made:
        return probe_container.run(client, made)[0]


@pytest.fixture
def name(client, monkeypatch):
    """A unique prefix for the images that a test makes. They are removed afterwards."""
    name = f"pytest-chaos-test-{uuid.uuid4().hex[:8]}"
    monkeypatch.setenv("CHAOS_PULL", "0")
    monkeypatch.setattr(user_image, "BUILT_NAME", f"{name}-built")
    monkeypatch.setattr(derived_image, "DERIVED_NAME", f"{name}-fitted")
    yield name
    for kind in ("fitted", "built", "imported"):
        made = map(client.api.inspect_image, client.api.images(f"{name}-{kind}", quiet=True))
        for each in sorted(made, key=lambda details: details["Created"], reverse=True):
            client.api.remove_image(each["Id"], force=True)


@pytest.fixture
def imported(client, name, shell_files):
    """Import an image with a shell, a few tools, and the files in the tar archive `more`."""

    def make(*changes, more=None):
        files = io.BytesIO(shell_files)
        if more:
            with (
                tarfile.open(fileobj=files, mode="a") as to,
                tarfile.open(fileobj=io.BytesIO(more)) as source,
            ):
                for member in source:
                    to.addfile(member, source.extractfile(member))
        client.api.import_image_from_data(
            files.getvalue(), f"{name}-imported", changes=list(changes)
        )
        return f"{name}-imported"

    return make


@pytest.fixture
def write(tmp_path):
    def write(files):
        for path, text in files.items():
            (tmp_path / "context" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "context" / path).write_text(text)
        return tmp_path / "context/Dockerfile"

    return write


@pytest.fixture
def repo_folder(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/test_it.py").write_text("def test_it():\n    pass\n")
    return tmp_path / "repo"


def test_a_dockerfile_is_built_once_and_again_when_what_it_copies_changes(
    client, name, imported, write
):
    recipe = f"FROM {imported()}\nCOPY data /data\n"
    files = {"data/a": "one", "data/secret": "", "notes": "", ".dockerignore": "**/secret"}
    dockerfile, messages = write({"Dockerfile": recipe, **files}), []

    def build(changes):
        write(changes)
        with closing(connect()) as own:
            return user_image._build_if_changed(own, dockerfile, messages.append)["Id"]

    with ThreadPoolExecutor() as pool:
        (first,) = set(pool.map(build, [{}, {}]))
    assert build({"notes": "not copied", "data/secret": "ignored", "data/a": "one"}) == first
    assert messages == [
        f"Building {dockerfile}",
        f"  Step 1/2 : FROM {name}-imported",
        "  Step 2/2 : COPY data /data",
    ]

    second = build({"data/a": "two"})
    with probe_container.container(
        client, second, ["sh", "-c", "ls /data; cat /data/a"], user="0"
    ) as made:
        assert probe_container.run(client, made)[0] == b"a\ntwo"
    assert build({"Dockerfile": recipe + "ENV A=1"}) not in (first, second)


def test_an_image_with_python_is_given_pytest_whatever_its_settings(
    client, imported, chaos_repo, repo_folder, write, monkeypatch
):
    monkeypatch.setattr(host_pip_and_pytest, "TOOLS", ("pytest",))  # pip takes seconds to compile.
    base = imported(
        "ENV PATH=/opt/runtime/bin:/bin LD_LIBRARY_PATH=/opt/runtime/lib",
        'ENV GREETING="good day"',
        'ENTRYPOINT ["false"]',
        "WORKDIR /root/private",
        "USER 7",
        more=derived_image._runtime_archive(client, quiet),
    )

    repo = chaos_repo(repo_folder, image=write({"Dockerfile": f"FROM {base}\nONBUILD RUN false"}))

    assert repo.run_tests()["exit_code"] == 0
    result = repo.shell("echo $GREETING; env | grep -i chaos; grep -rl pytest-chaos /opt")
    assert result["output"] == "good day\n"


def test_an_image_with_no_python_is_given_one_and_loses_its_volumes(
    imported, chaos_repo, repo_folder
):
    own = imported("VOLUME /opt /home/dev/project", 'ENV GREETING="good day"', "USER 7")
    messages = []

    sandbox = choose("auto", own, messages.append)
    repo = chaos_repo(repo_folder, image=own)

    python = " ".join(sandbox.bundled_python)
    check = f"{python} -I -c 'import ctypes, sys; ctypes.CDLL(None).prctl; print(sys.prefix)'"
    search = "env | grep -iE 'chaos|runtime'; grep -rl pytest-chaos /opt; ls /opt"
    output = repo.shell(f"ls; echo $GREETING; {check}; {search}")["output"]
    assert output.splitlines() == ["test_it.py", "good day", "/opt/runtime", "runtime"]
    assert sandbox.is_user_image
    assert choose("docker", own, messages.append) == sandbox
    assert len(messages) == 1


def test_an_image_that_lacks_nothing_is_used_as_it_is(client, name):
    sandbox = choose("docker", default_image.NAME, quiet)

    assert sandbox.image == client.api.inspect_image(default_image.current_tag())["Id"]
    assert (sandbox.is_user_image, sandbox.bundled_python) == (True, ())


def test_the_default_image_is_built_first_for_a_dockerfile_that_starts_from_it(
    client, name, imported, write, monkeypatch
):
    small = imported()
    monkeypatch.setattr(default_image, "NAME", name)
    monkeypatch.setattr(
        default_image, "_build", lambda _, tag, *rest: client.api.tag(small, *tag.split(":"))
    )
    dockerfile, messages = write({"Dockerfile": f"FROM {name}\nLABEL test={name}"}), []

    try:
        user_image._build_if_changed(client, dockerfile, messages.append)
    finally:
        # These two are only more names for the small image.
        for tag in (name, default_image.current_tag()):
            client.api.remove_image(tag)

    assert messages[0].startswith("Building the sandbox image")
    assert messages[1] == f"Building {dockerfile}"


def test_an_image_with_no_shell_is_refused(name, write):
    dockerfile = write({"Dockerfile": "FROM scratch\nCOPY a /", "a": name})

    with pytest.raises(SandboxError, match=r"no working sh.*Add a shell"):
        choose("docker", dockerfile, quiet)


def test_a_failed_build_shows_the_end_of_its_log(imported, write):
    dockerfile = write({"Dockerfile": f"FROM {imported()}\nRUN echo $((6 * 7)) is wrong; exit 3"})

    with pytest.raises(SandboxError, match=r"(?s)could not be built.*code: 3.*42 is wrong"):
        choose("docker", dockerfile, quiet)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("ARG V=1\nFROM absent:$V", "no image absent:1, and CHAOS_PULL=0 forbids"),
        ("FROM scratch\nCOPY --from=absent / /", "no image absent, and CHAOS_PULL=0 forbids"),
        ("FROM {own}", "no image inherited, and CHAOS_PULL=0 forbids"),
        ("FROM --platform=linux/s390x {own}", "for linux/s390x, and CHAOS_PULL=0 forbids"),
        ("FROM scratch\nRUN cat <<END\nfrom a import b\nEND", "without BuildKit"),
    ],
)
def test_a_build_that_would_pull_never_starts(imported, write, monkeypatch, recipe, message):
    monkeypatch.setattr(user_image, "_build", lambda *_: pytest.fail("The build began."))
    if "{own}" in recipe:
        recipe = recipe.format(own=imported("ONBUILD COPY --from=inherited / /"))

    with pytest.raises(SandboxError, match=message):
        choose("docker", write({"Dockerfile": recipe}), quiet)


def test_a_dockerfile_that_is_missing_is_named(client, tmp_path):
    with pytest.raises(SandboxError, match=r"Dockerfile .*absent cannot be read"):
        choose("docker", tmp_path / "absent", quiet)


@pytest.mark.parametrize(
    ("recipe", "images"),
    [
        ("from a as One\nFROM one\nCOPY --from=ONE / /\nCOPY --from=0 / /\nFROM scratch", ["a"]),
        ("FROM later\nFROM a AS later\nFROM b AS b", ["later", "a", "b"]),
        (
            'ARG A="x" B\nARG C=${A}y\nFROM $C:${B:-${A}1}${A:+z}\nARG A=no\nFROM $A',
            ["xy:x1z", "x"],
        ),
        ("FROM \\\r\n # FROM no\r\n\r\n  a\r\nRUN x \\\nFROM no", ["a"]),
        ("# escape=`\nFROM `\n a\nRUN dir c:\\\nFROM b", ["a", "b"]),
        ('FROM a\nCOPY --chown=1 --from="b" / /', ["a", "b"]),
    ],
)
def test_the_images_of_a_dockerfile_are_found(recipe, images):
    assert [name for name, _ in read_inputs(recipe).images] == images


@pytest.mark.parametrize(
    ("copy", "ignore", "sent"),
    [
        ("COPY *.txt /", "", "a.txt"),
        ('ADD ["./src/b.py", "/"]', "", "src src/b.py"),
        ("COPY src /", "# note\n/src/deep/\n", "src src/b.py"),
        ("COPY . /", "*\n!src/*/c.py", "src/deep/c.py"),
        ("COPY $WHAT /", "src\n.*\nlink\nA.TXT", "a.txt"),
        ("COPY link /", "src\n.*", "a.txt link"),
        ("COPY --from=other . /", "", ""),
    ],
)
def test_only_what_is_copied_and_not_ignored_is_sent(write, copy, ignore, sent):
    dockerfile = write({"a.txt": "", "src/b.py": "", "src/deep/c.py": "", ".dockerignore": ignore})
    os.symlink("a.txt", dockerfile.with_name("link"))

    assert context_files(dockerfile, read_inputs(f"FROM a\n{copy}").sources) == sent.split()


def test_a_tool_is_left_out_for_a_python_that_cannot_run_it():
    assert host_pip_and_pytest.runs_on("pytest", "3.13.1")
    assert not host_pip_and_pytest.runs_on("pytest", "3.7.0")


def test_the_hosts_toolkit_does_not_name_its_folder():
    compiled = list((host_pip_and_pytest.host_toolkit() / "pytest").rglob("*.pyc"))

    assert compiled
    assert not any(b"chaos" in path.read_bytes() for path in compiled)
