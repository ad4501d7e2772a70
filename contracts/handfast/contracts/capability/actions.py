"""The kinds of action that a capability can declare. The executor holds the code that sends them."""

from collections.abc import Container, Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from handfast.contracts.capability.http_request import HttpRequest
from handfast.contracts.capability.reads import PagePath, Selector, one_or_more
from handfast.contracts.capability.sql_errors import ErrorName, SqlError
from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model, ParamName
from handfast.contracts.templates.sql import Sql, compile_sql
from handfast.contracts.templates.text import JsonTemplate, Template, references, within

# What an author says that a reply means: not taken and never would be; not taken for now; taken, and will appear.
Meaning: TypeAlias = Literal["refused", "busy", "accepted"]
_NOT_TAKEN: tuple[Meaning, ...] = ("refused", "busy")


class ActionSpec(Model):
    """What every kind of action declares. The defaults assume the worst of a kind."""

    # An action of several requests may still be running after its executor has vanished.
    one_request: ClassVar[bool] = False
    may_call_models: ClassVar[bool] = True
    needs: ClassVar[tuple[str, ...]] = ()  # Settings that the system's `act` must have in deploy.yaml.

    kind: str

    def references(self) -> Iterator[str]:
        """The names that this action's templates use."""
        return references(self.model_dump(exclude={"kind"}))

    @property
    def meanings(self) -> tuple[Meaning, ...]:
        """Those that it gives to some reply."""
        return ()

    @model_validator(mode="before")
    @classmethod
    def _no_word_on_several_requests(cls, given: Any) -> Any:
        for meaning in _NOT_TAKEN:
            if isinstance(given, dict) and meaning in given and not (cls.one_request or meaning in cls.model_fields):
                raise _needs_one_request(meaning)
        return given

    @model_validator(mode="after")
    def _no_meaning_for_several_requests(self) -> Self:
        for meaning in _NOT_TAKEN:
            if meaning in self.meanings and not self.one_request:
                raise _needs_one_request(meaning)
        return self


def _needs_one_request(meaning: str) -> Misplaced:
    problem = "it is only for an action of one request, such as `http` or `sql`: of several, another may have saved"
    return Misplaced((meaning,), f"{problem}; remove it")


def _check_one_meaning(refused: Iterable[object], busy: Container[object]) -> None:
    if both := [each for each in refused if each in busy]:
        raise Misplaced(("busy",), f"{both[0]} is also under `refused`; keep it in one")


class NoAction(ActionSpec):
    """A look-up's."""

    one_request = True
    may_call_models = False

    kind: str = "none"


def _not_taken(status: int) -> int:
    if not 400 <= status <= 499 or status == 408:
        raise ValueError("it must be a 4xx status other than 408: a proxy can send the others after passing a save on")
    return status


_NotTaken = Annotated[tuple[Annotated[int, AfterValidator(_not_taken)], ...], BeforeValidator(one_or_more)]
_Taken = Annotated[tuple[Annotated[int, Field(ge=200, le=299)], ...], BeforeValidator(one_or_more)]


class HttpAction(HttpRequest, ActionSpec):
    one_request = True
    may_call_models = False
    needs = ("url",)
    body_use = "saved"

    method: Literal["POST", "PUT", "PATCH", "DELETE"] = "POST"
    file: ParamName | None = None
    refused: _NotTaken = ()
    busy: _NotTaken = ()
    accepted: _Taken = ()

    @model_validator(mode="after")
    def _one_body_and_one_meaning(self) -> Self:
        if self.file and self.has_body:
            raise ValueError("give only one of `json`, `form`, `xml` and `file`")
        _check_one_meaning(self.refused, self.busy)
        return self

    @property
    def meanings(self) -> tuple[Meaning, ...]:
        return tuple(meaning for meaning in get_args(Meaning) if getattr(self, meaning))

    def meaning_of(self, status: int) -> Meaning | None:
        return next((meaning for meaning in self.meanings if status in getattr(self, meaning)), None)

    def references(self) -> Iterator[str]:
        return self.request_references()


class Statement(Model):
    query: Sql
    for_each: ParamName | None = None


def _statements(given: Any) -> Any:
    return [{"query": item} if isinstance(item, str) else item for item in one_or_more(given)]


class SqlAction(ActionSpec):
    """Statements in one transaction, whose commit is the one request that matters."""

    one_request = True
    may_call_models = False
    needs = ("database",)

    query: Annotated[tuple[Statement, ...], BeforeValidator(_statements), Field(min_length=1)]
    refused: Annotated[tuple[ErrorName, ...], BeforeValidator(one_or_more)] = ()
    busy: Annotated[tuple[ErrorName, ...], BeforeValidator(one_or_more)] = ()

    @model_validator(mode="after")
    def _one_meaning(self) -> Self:
        _check_one_meaning(self.refused, self.busy)
        return self

    @property
    def meanings(self) -> tuple[Meaning, ...]:
        return tuple(meaning for meaning in _NOT_TAKEN if getattr(self, meaning))

    def meaning_of(self, error: SqlError) -> Meaning | None:
        """The most exact name that is listed decides."""
        listed = (meaning for name in error.names for meaning in self.meanings if name in getattr(self, meaning))
        return next(listed, None)

    def references(self) -> Iterator[str]:
        for statement in self.query:
            yield from within(statement.for_each, compile_sql(statement.query)[1])


class CommandAction(ActionSpec):
    argv: Annotated[tuple[Template, ...], Field(min_length=1)]
    body: JsonTemplate = Field(None, alias="json")  # Its standard input. By default, every parameter.

    @model_validator(mode="after")
    def _program_is_fixed(self) -> Self:
        if any(references(self.argv[0])):
            raise Misplaced(("argv", 0), "a value cannot choose the program")
        return self


class BrowserStep(Model):
    open: PagePath | None = None
    fill: dict[Selector, Template] | None = None
    select: dict[Selector, Template] | None = None
    click: Selector | None = None
    check: dict[Selector, Template] | None = None

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        if sum(map(bool, (self.open, self.fill, self.select, self.click, self.check))) != 1:
            raise ValueError("a step is one of `open`, `fill`, `select`, `click` and `check`")
        return self

    def references(self) -> Iterator[str]:
        return references([self.open, self.fill, self.select, self.check])


def _clicks(given: Any) -> Any:
    return [{"click": given}] if isinstance(given, str) else given


class BrowserAction(ActionSpec):
    may_call_models = False
    needs = ("url",)

    steps: Annotated[tuple[BrowserStep, ...], Field(min_length=2)]  # Before the claim, with writes blocked.
    save: Annotated[tuple[BrowserStep, ...], BeforeValidator(_clicks), Field(min_length=1)]
    reopen: PagePath | None = None
    shown: Selector = "body"

    @model_validator(mode="after")
    def _checks_the_record(self) -> Self:
        if not self.steps[0].open:
            raise Misplaced(("steps", 0), "the first step must `open` a page")
        if not any(references(self.steps[-1].check)):
            problem = 'the last step must `check` which record is on screen, as in {check: {"#mrn": "{mrn}"}}'
            raise Misplaced(("steps", len(self.steps) - 1), problem)
        return self

    def references(self) -> Iterator[str]:
        yield from references(self.reopen)
        for step in (*self.steps, *self.save):
            yield from step.references()


ACTIONS: dict[str, type[ActionSpec]] = {
    "browser": BrowserAction,
    "command": CommandAction,
    "http": HttpAction,
    "sql": SqlAction,
}
