"""The public names, in a form that tells an addition from a break.

Each name *offers* things, which it must go on offering, and *demands* things of its user, to which it may not add.
"""

import dataclasses
import enum
import inspect
import json
import types
import typing
import warnings
from collections import defaultdict
from collections.abc import Callable
from types import MethodType

import typer
from pydantic import BaseModel

from handfast import api, cli
from handfast.api import plugins
from handfast.cli.common import Exit
from handfast.console.app import build_app
from handfast.events.views import notices
from handfast.gateway import app as gateway
from handfast.services.nats import jetstream
from handfast.services.site.access import Access
from handfast.services.telemetry.health import Endpoints
from tests.release.stored import referral

# Programs make these, or subclass them. They only receive the other classes.
BUILT_BY_USERS = {"Pace", "Reading", "Refusal", "Report", "ActionSpec", "ReadSpec", "Sender", "Reader"}
PUBLIC = {name: getattr(module, name) for module in (api, plugins) for name in module.__all__}


class Surface:
    def __init__(self):
        self._names = defaultdict(lambda: {"offers": set(), "demands": set()})

    def offers(self, name, *things):
        self._names[name]["offers"].update(things)

    def demands(self, name, *things):
        self._names[name]["demands"].update(things)

    def document(self) -> dict:
        return {
            name: {part: sorted(things) for part, things in parts.items() if things}
            for name, parts in sorted(self._names.items())
        }

    def add_python(self, name, thing):
        self.offers(name)
        if inspect.isclass(thing):
            self._add_class(name, thing)
        elif inspect.isfunction(thing):
            self._add_call(name, thing)
            self._add_result(f"{name}()", _hints(thing).get("return"))

    def _add_class(self, name, cls):
        if issubclass(cls, enum.Enum):
            self.offers(name, *(f"{member.name} = {member.value}" for member in cls))
            return
        if issubclass(cls, Exception):
            self.offers(name, "is an exception")
        self._add_fields(name, cls)
        self.demands(name, *(f"implementing {method}" for method in getattr(cls, "__abstractmethods__", ())))
        if cls.__name__ in BUILT_BY_USERS:
            # A model's own signature depends on whether anything has used it yet.
            self._add_call(name, MethodType(cls.__init__, cls) if issubclass(cls, BaseModel) else cls)
        for owner in filter(_is_ours, cls.__mro__):
            for member, value in vars(owner).items():
                if not member.startswith(("_", "model_")):
                    self.offers(name, f"member {member}")
                    if inspect.isfunction(value) and inspect.getattr_static(cls, member) is value:
                        self.add_python(f"{name}.{member}", value)

    def _add_call(self, name, function):
        self.offers(name, "is awaited" if inspect.iscoroutinefunction(function) else "is called")
        hints = _hints(function)
        for position, (argument, parameter) in enumerate(inspect.signature(function).parameters.items()):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                self.offers(name, f"{parameter.kind.description} arguments")
                continue
            if parameter.kind != parameter.KEYWORD_ONLY:
                self.offers(name, f"argument {position} is {argument}")
            if parameter.kind != parameter.POSITIONAL_ONLY:
                self.offers(name, f"keyword {argument}")
            self.offers(name, *(f"{argument} takes {kind}" for kind in _kinds(hints.get(argument))))
            if parameter.default is parameter.empty:
                self.demands(name, f"argument {argument}")
            elif not callable(parameter.default):
                self.offers(name, f"{argument} defaults to {parameter.default!r}")

    def _add_fields(self, name, cls, within=()):
        hints = _hints(cls)
        if issubclass(cls, BaseModel):
            hints = {field: info.annotation for field, info in cls.model_fields.items()}
        for position, field in enumerate(getattr(cls, "_fields", ())):
            self.offers(name, f"item {position} is {field}")
        for field, hint in hints.items():
            if not field.startswith("_"):
                self._add_result(f"{name}.{field}", hint, (*within, cls))

    def _add_result(self, name, hint, within=()):
        """A program must cope with each type that it may be given. A list of words, such as outcomes, may grow."""
        self.offers(name)
        for kind in _kinds(hint):
            (self.offers if "'" in kind else self.demands)(name, f"giving {kind}")
        for cls in _private_records(hint):
            if cls not in within:
                self._add_fields(name, cls, within)

    def add_command(self, name, command):
        self.offers(name)
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        for parameter in command.params:
            spellings = parameter.opts + parameter.secondary_opts
            if parameter in arguments:
                spellings = [f"argument {arguments.index(parameter)}"]
            words = [kind for kind in _kinds(parameter.type_descriptor.annotation) if kind.startswith("'")]
            for spelling in spellings:
                self.offers(name, f"{spelling} as a switch" if getattr(parameter, "is_flag", False) else spelling)
                self.offers(name, *(f"{spelling} {word}" for word in words))
                if parameter.multiple or parameter.nargs == -1:
                    self.offers(name, f"{spelling} repeated")
                if parameter.default not in (None, False):
                    self.offers(name, f"{spelling} defaults to {parameter.default}")
                if parameter.envvar:
                    self.offers(name, f"{spelling} from {parameter.envvar}")
            if parameter.required:
                self.demands(name, spellings[0])
        for word, subcommand in getattr(command, "commands", {}).items():
            self.add_command(f"{name} {word}", subcommand)

    def add_routes(self, name, app):
        with warnings.catch_warnings(action="ignore"):  # About GET and HEAD sharing one function's name.
            paths = app.openapi()["paths"]
        for path, methods in paths.items():
            for method, operation in methods.items():
                route = f"{name} {method.upper()} {path}"
                self.offers(route)
                for parameter in operation.get("parameters", ()):
                    if parameter["in"] == "query":
                        self.offers(route, parameter["name"])
                        self.demands(route, *[parameter["name"]] * parameter["required"])

    def add_json(self, name, value, path="$"):
        self.offers(name, path if value is None else f"{path} is {type(value).__name__}", path)
        if isinstance(value, dict):
            for key, item in value.items():
                self.add_json(name, item, f"{path}.{key}")
        elif isinstance(value, list):
            for item in value:
                self.add_json(name, item, f"{path}[]")


def _is_ours(cls):
    return inspect.isclass(cls) and cls.__module__.startswith("handfast.")


def _hints(thing):
    return typing.get_type_hints(thing, localns=PUBLIC)


def _kinds(hint) -> list[str]:
    """The alternatives of a type, in words that survive moving or renaming whatever is not public."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is None or hint is Ellipsis:
        return []
    if isinstance(hint, list):
        return [f"({', '.join('|'.join(_kinds(item)) for item in hint)})"]
    if origin is typing.Literal:
        return [repr(word) for word in arguments]
    if origin is typing.Annotated:
        return _kinds(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [kind for argument in arguments for kind in _kinds(argument)]
    if origin:
        (outer,) = _kinds(origin)
        return [f"{outer}[{n}: {kind}]" for n, item in enumerate(arguments) for kind in _kinds(item)] or [outer]
    if isinstance(hint, typing.TypeVar | typing.ForwardRef | str) or (_is_ours(hint) and hint not in PUBLIC.values()):
        return ["object"]
    return [getattr(hint, "__name__", "object")]


def _private_records(hint):
    """Those that a program reaches through a public type, and whose fields are therefore public."""
    if _is_ours(hint) and hint not in PUBLIC.values():
        if issubclass(hint, BaseModel | tuple) or dataclasses.is_dataclass(hint):
            yield hint
    elif typing.get_origin(hint) is not Callable:
        for argument in typing.get_args(hint):
            yield from _private_records(argument)


def declared() -> dict:
    """What can be read from the code without running it."""
    surface = Surface()
    for module in (api, plugins):
        for name in module.__all__:
            surface.add_python(f"{module.__name__}.{name}", getattr(module, name))
    surface.offers("a plug-in's self.access", *Access.model_fields)
    surface.add_command("handfast", typer.main.get_command(cli.app))
    surface.add_python("exit codes", Exit)
    surface.offers("headers", jetstream.KEY_HEADER, jetstream.SIGNATURE_HEADER)
    for kind in notices.KINDS:
        subjects = notices.notice_subject(kind), notices.notice_subject(kind, "SYSTEM")
        surface.offers(f"notice {kind}", *subjects, notices.notice_type(kind))
    surface.add_routes("console", build_app(None, [])._app)
    surface.add_routes("serve --listen", Endpoints([])._app)
    surface.offers(
        "gateway", *(f"{method} {route.path}" for route in gateway.routes.routes for method in route.methods)
    )
    return surface.document()


def of_streams(streams) -> dict:
    surface = Surface()
    for stream in streams:
        surface.offers(f"stream {stream['config']['name']}", *stream["config"]["subjects"])
    return surface.document()


def printed(deployment, runs) -> dict:
    """The exit code and JSON fields of each command that has `--json`, on the unfinished deployment."""
    deployment.write("list.csv", "mrn,referral_no,reason,amount\n00123,R-9,knee,1.00\n")
    deployment.cli("export", "--out=log.jsonl")
    last = len((deployment.folder / "log.jsonl").read_text().splitlines()) - 2
    commands = {
        "run, verified": [*referral("done", "00123"), "--run-dir=out"],
        "run, stopped": referral("halted", "00127"),
        "run, waiting": [*referral("waiting", "00124"), "--approval-mode=each_item"],
        "run --dry-run": [*referral("new", "00123"), "--dry-run"],
        "run --worklist": ["run", "referral", "--worklist=list.csv"],
        "resume": ["resume", runs["waiting"]],
        "status": ["status"],
        "status RUN": ["status", runs["doubt"]],
        "inbox": ["inbox"],
        "admissions": ["admissions", "admissions"],
        "certify": ["certify", "referral"],
        "verify": ["verify", "out/receipt.json"],
        "replay": ["replay", "log.jsonl", f"--explain={runs['doubt']}", f"--at={last}"],
    }
    surface = Surface()
    for name, arguments in commands.items():
        done = deployment.cli(*arguments, "--json", expect=None)
        assert done.stdout, done.stderr
        surface.offers(name, f"exit {done.returncode}")
        surface.add_json(name, json.loads(done.stdout))
    surface.add_json("doctor", json.loads(deployment.cli("doctor", "--json", expect=None).stdout))
    surface.offers("refusal", f"exit {deployment.cli('status', '0' * 32, expect=None).returncode}")
    return surface.document()


def breaks(released: dict, today: dict) -> list[str]:
    found = []
    for name, was in released.items():
        if (now := today.get(name)) is None:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} no longer offers: {x}" for x in was.get("offers", ()) if x not in now.get("offers", ())]
        found += [f"{name} now demands: {x}" for x in now.get("demands", ()) if x not in was.get("demands", ())]
    return found
