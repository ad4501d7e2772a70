"""The tests' own ports. Workers run side by side, and one that takes another's port makes it hang or fail."""

import socket
import subprocess
import sys
from pathlib import Path

from tests.support.ports import free_port


def test_a_port_that_no_server_has_bound_yet_goes_to_no_one_else():
    ours = {free_port() for _ in range(20)}
    script = "from tests.support.ports import free_port; print(*(free_port() for _ in range(20)))"
    theirs = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    assert len(ours | set(map(int, theirs.split()))) == 40
    with socket.create_server(("127.0.0.1", 0)) as any_other:
        assert any_other.getsockname()[1] > max(ours)
