"""With this folder on PYTHONPATH, our code finds a Python that lacks what Windows lacks.

The standard library, psutil and the Docker SDK keep those names, as they still run on Linux.
"""

import builtins
import os
import select
import signal
import socket
import subprocess
import sys
import time
import types
import warnings

ROOT = os.path.abspath(os.path.join(__file__, "../../../.."))
OURS = tuple(os.path.join(ROOT, name) for name in ("chaos/", "faults/", "pytest_chaos.py"))

NAMES = {
    os: "killpg setsid getsid getpgid getpgrp setpgid getuid geteuid getgid fork register_at_fork "
    "uname chown fchmod mkfifo waitid sched_getaffinity set_blocking O_NONBLOCK O_NOFOLLOW WNOHANG",
    signal: "SIGKILL SIGHUP SIGALRM SIGPIPE SIGCHLD SIGSTOP SIGUSR1 setitimer alarm pthread_kill "
    "pthread_sigmask",
    socket: "AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL SO_REUSEPORT",
    select: "poll epoll POLLIN",
    time: "clock_gettime CLOCK_MONOTONIC tzset",
}
MODULES = {"fcntl", "grp", "pwd", "resource", "termios"}
POPEN_OPTIONS = {"start_new_session", "process_group", "preexec_fn", "pass_fds"}


def called_by_us():
    return sys._getframe(2).f_code.co_filename.startswith(OURS)


def hidden(name):
    def get(module):
        if called_by_us() or name not in vars(module):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return vars(module)[name]

    return property(get, lambda module, value: vars(module).update({name: value}))


for module, names in NAMES.items():
    module.__class__ = type("module", (types.ModuleType,), {n: hidden(n) for n in names.split()})


def import_module(name, *rest, real=builtins.__import__, **options):
    if name in MODULES and called_by_us():
        raise ModuleNotFoundError(f"No module named {name!r}")
    return real(name, *rest, **options)


def start_process(self, args, *rest, real=subprocess.Popen.__init__, **options):
    # Not `called_by_us`, as `subprocess.run` and our own wrapper of `Popen` may come between.
    if used := [name for name in POPEN_OPTIONS if options.get(name)]:
        raise ValueError(f"{used} does nothing on Windows")
    if str(args[0]) == "sh" or str(args[0]).startswith("/bin/"):
        raise FileNotFoundError(2, "No such file", args[0])
    real(self, args, *rest, **options)


def refuse_link(*_, **__):
    raise PermissionError("On Windows, making a link needs a privilege.")


os.symlink = refuse_link
builtins.__import__ = import_module
subprocess.Popen.__init__ = start_process
warnings.filterwarnings("error", category=EncodingWarning, module=r"chaos\.|faults\.")
