"""Run in the sandbox image, this writes a tar of its Python that needs nothing from another image.

It unpacks to /opt/runtime, and starts as `ld.so --library-path lib bin/python3`.
"""

import glob
import os
import re
import subprocess
import sys
import sysconfig
import tarfile

ROOT = "opt/runtime"
UNUSED = re.compile(
    r"(site-packages|dist-packages|sitecustomize|config-|test$|idlelib|_?tkinter|turtle|ensurepip"
    r"|lib2to3|distutils|pydoc_data|_?sqlite3|_g?dbm|_?curses|readline|nis\.|_test|.*\.opt-\d\.pyc)"
)


def wanted(member):
    if UNUSED.match(os.path.basename(member.name)):
        return None
    member.uid = member.gid = 0
    member.mode |= 0o555 if member.mode & 0o100 else 0o444
    return member


def libraries(programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = dict(re.findall(r"(\S+) => (/\S+)", listed))
    # The C library loads this one by name when a thread is made to exit.
    unwinder = os.path.join(os.path.dirname(found["libc.so.6"]), "libgcc_s.so.1")
    if os.path.exists(unwinder):
        found["libgcc_s.so.1"] = unwinder
    loader = re.search(r"(?m)^\s+(/\S+) \(0x", listed)[1]
    return loader, found


def main():
    python, standard = os.path.realpath(sys.executable), sysconfig.get_path("stdlib")
    extensions = glob.glob(f"{standard}/lib-dynload/*.so")
    extensions = [path for path in extensions if not UNUSED.match(os.path.basename(path))]
    loader, shared = libraries([python, *extensions])
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True) as archive:
        for folder in (ROOT, f"{ROOT}/bin", f"{ROOT}/lib"):
            archive.add("/usr", folder, recursive=False, filter=wanted)
        archive.add(loader, f"{ROOT}/ld.so", filter=wanted)
        archive.add(python, f"{ROOT}/bin/python3", filter=wanted)
        for name, path in shared.items():
            archive.add(path, f"{ROOT}/lib/{os.path.basename(name)}", filter=wanted)
        archive.add(standard, f"{ROOT}/lib/{os.path.basename(standard)}", filter=wanted)


main()
