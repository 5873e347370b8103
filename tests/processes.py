"""Looking for a process on the host, which may not have `ps`."""

import psutil


def sleeping(seconds):
    """Whether `sleep SECONDS` is running, in any sandbox. A test picks a number of its own."""
    commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
    return ["sleep", seconds] in commands
