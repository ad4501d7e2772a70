"""The seccomp filter that takes the network, and unless it is permitted spawning, away from sealed code."""

import errno
import socket
import tempfile
from functools import cache

_CLONE_THREAD = 0x0001_0000
_CLONE_NEWUSER = 0x1000_0000
_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4

_NETWORK = ("socket", "connect", "io_uring_setup")  # A ring can open sockets without a system call.
_OTHER_PROCESSES = (
    "ptrace",
    "process_vm_readv",
    "process_vm_writev",
    "pidfd_getfd",
    "add_key",
    "keyctl",
    "request_key",
)
_KERNEL = ("unshare", "setns", "mount", "bpf", "perf_event_open", "userfaultfd", "open_by_handle_at")
_UNCOUNTED_MEMORY = ("shmget", "msgget", "semget", "mq_open")


@cache
def seccomp_filter(*, may_spawn: bool) -> bytes:
    """A compiled BPF program. What it forbids fails with EPERM, so the code's traceback shows where."""
    import pyseccomp as seccomp  # type: ignore[import-untyped]  # It loads libseccomp, which not every site has.

    rules = seccomp.SyscallFilter(seccomp.ALLOW)

    def forbid(call: str, argument: int | None = None, mask: int = 0xFFFF_FFFF, value: int = 0) -> None:
        when = () if argument is None else (seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value),)
        rules.add_rule(seccomp.ERRNO(errno.EPERM), call, *when)

    for call in (*_NETWORK, *_OTHER_PROCESSES, *_KERNEL, *_UNCOUNTED_MEMORY):
        forbid(call)
    # asyncio needs a pair of stream sockets. One of a datagram pair could send to any local socket.
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        forbid("socketpair", 1, 0xF, kind)
    # With these it could outlive the service, or hide what it uses.
    for option in (_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE):
        forbid("prctl", 0, value=option)
    # A filter cannot read clone3's flags. The C library falls back on clone.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    forbid("clone", 0, _CLONE_NEWUSER, _CLONE_NEWUSER)
    if not may_spawn:
        forbid("fork")
        forbid("vfork")
        forbid("clone", 0, _CLONE_THREAD, 0)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
