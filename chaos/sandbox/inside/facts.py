"""Describes the sandbox's Python to the host: its version, packages and environment markers."""

from __future__ import annotations

import os
import platform
import site
import sys
from typing import Any


def describe_python(toolkit: str) -> dict[str, Any]:
    system = os.uname()
    version = "{}.{}".format(*sys.version_info)
    try:
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    except (OSError, ValueError):
        glibc = ""
    folders = [folder for folder in (*site.getsitepackages(), toolkit) if os.path.isdir(folder)]
    return {
        "executable": os.path.realpath(sys.executable),
        "version": version,
        "glibc": glibc,
        "packages": {folder: sorted(os.listdir(folder)) for folder in folders},
        "markers": {
            "implementation_name": sys.implementation.name,
            "implementation_version": platform.python_version(),
            "os_name": os.name,
            "platform_machine": system.machine,
            "platform_python_implementation": platform.python_implementation(),
            "platform_system": system.sysname,
            "python_full_version": platform.python_version(),
            "python_version": version,
            "sys_platform": sys.platform,
        },
    }
