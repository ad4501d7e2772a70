"""CPU time and memory of process trees, from Linux's /proc."""

import os
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

_GONE = (FileNotFoundError, ProcessLookupError)


def _stat(pid):
    """The program's name, and the fields that follow it."""
    head, _, tail = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
    return head.partition("(")[2], tail.split()


def members(roots: dict[str, int]) -> dict[int, str]:
    """Every process under the named roots. An embedded server is named apart from its owner."""
    children = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(*_GONE):
            program, fields = _stat(entry.name)
            children.setdefault(int(fields[1]), []).append((int(entry.name), program))
    found, pending = {}, [(pid, name) for name, pid in roots.items()]
    while pending:
        pid, name = pending.pop()
        found[pid] = name
        pending += [(child, program if program == "nats-server" else name) for child, program in children.get(pid, ())]
    return found


def cpu_seconds(processes: dict[int, str]) -> Counter:
    """User and system time by name, with that of children who have ended."""
    used = Counter()
    for pid, name in processes.items():
        with suppress(*_GONE):
            used[name] += sum(map(int, _stat(pid)[1][11:15])) / os.sysconf("SC_CLK_TCK")
    return used


def megabytes(processes: dict[int, str], kind="Pss") -> Counter:
    """Memory by name. `Pss` splits shared pages between their users, so it can be added up; `Rss` cannot."""
    used = Counter()
    for pid, name in processes.items():
        with suppress(*_GONE):
            if size := re.search(rf"^{kind}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE):
                used[name] += int(size[1]) * 1024 / 1e6
    return used


@contextmanager
def sampling(take, every_s):
    """Yields a list that fills with `take()`, and gets a last sample at the end."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(every_s):
            samples.append(take())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
    samples.append(take())
