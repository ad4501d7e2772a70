"""A script that gives up what sealed code may not have, and then becomes that code. Its orders come on stdin.

It is a program of its own because a service has threads, and so can safely do nothing between fork and exec.
"""

import ctypes
import json
import os
import resource
import signal
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2


class _Program(ctypes.Structure):
    _fields_ = [("instructions", ctypes.c_ushort), ("code", ctypes.c_char_p)]


def _prctl(option: int, first: int, second: int = 0) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))):
        raise OSError(ctypes.get_errno(), f"prctl {option} failed")


def main() -> None:
    orders = json.load(sys.stdin.buffer)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != orders["parent"]:
        sys.exit("The service has already gone.")
    os.write(os.open(orders["pid_file"], os.O_WRONLY | os.O_CREAT, 0o600), b"%d" % os.getpid())
    argv, code = orders["argv"], bytes.fromhex(orders["filter"])
    if bubblewrap := orders["bubblewrap"]:  # It loads the filter itself, once it has made its namespaces.
        readable, writable = os.pipe()
        os.write(writable, code)
        os.set_inheritable(readable, True)
        argv = [*bubblewrap, "--seccomp", str(readable), "--", *argv]
    else:
        program = _Program(len(code) // 8, code)
        _prctl(_PR_SET_NO_NEW_PRIVS, 1)
        _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))
    for name, wanted in orders["limits"].items():
        _, ours = resource.getrlimit(getattr(resource, name))
        limit = wanted if ours == resource.RLIM_INFINITY else min(wanted, ours)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    os.execve(argv[0], argv, orders["env"])


if __name__ == "__main__":
    main()
