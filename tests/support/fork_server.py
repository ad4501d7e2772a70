"""Imports the product once, and forks a `handfast` command for each request. `commands.py` is its client.

A request comes on standard input, a socket: one byte, and four descriptors. They are the command's three streams and
a line, which brings its arguments, folder and environment, and takes back its pid and then its exit code.
"""

import atexit
import gc
import importlib
import json
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import typer.main


def import_everything():
    source = Path(importlib.import_module("handfast.cli").__file__).parents[3]  # Today's, or a release's.
    for path in sorted(source.glob("*/handfast/**/*.py")):
        if path.stem != "__main__":
            parts = path.relative_to(source).with_suffix("").parts[1:]
            importlib.import_module(".".join(parts).removesuffix(".__init__"))


def build_validators(model):
    """The product builds each on first use."""
    for kind in model.__subclasses__():
        kind.model_rebuild(raise_errors=False)
        build_validators(kind)


def build_parser(app):
    """Typer builds it from every command's signature, each time that an app is called."""
    parser = typer.main.get_command(app)
    typer.main.get_command = lambda app: parser


def next_command():
    """Returns only in a new process, with its streams in place and its request."""
    with socket.socket(fileno=0) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                break
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        else:
            sys.exit()
    *streams, line = descriptors
    with open(line, "rb", closefd=False) as reading:
        request = json.loads(reading.readline())
    if pid := os.fork():
        watch(pid, line, streams)
    os.write(line, b"%11d" % os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in descriptors:
        os.close(descriptor)
    return request


def watch(pid, line, streams):
    """Be the command's parent, since only a parent learns how a process ended."""
    try:
        for stream in streams:
            os.close(stream)
        os.write(line, b"%11d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def become(arguments, folder, environment):
    """Take on what a new interpreter would have found."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["handfast", *arguments]
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        buffering = 1 if name == "stderr" else -1
        setattr(sys, name, os.fdopen(number, old.mode, buffering, old.encoding, old.errors, "\n", closefd=False))


def main():
    exit_code = None

    @atexit.register  # The first, so it runs last. Taking the modules apart would cost more than most commands do.
    def leave():
        if exit_code is not None:
            with suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(exit_code)

    gc.disable()
    import_everything()
    from handfast import cli
    from handfast.contracts.encoding import Model

    build_validators(Model)
    build_parser(cli.app)
    gc.freeze()
    gc.enable()
    become(**next_command())
    try:
        cli.main()
        exit_code = 0
    except SystemExit as ending:
        exit_code = int(ending.code or 0)


if __name__ == "__main__":
    main()
