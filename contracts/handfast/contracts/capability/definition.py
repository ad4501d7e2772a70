"""`handfast.capability`: one save on one system, and how to tell that it happened; or a look-up."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, model_validator

from handfast.contracts.capability.actions import ACTIONS, ActionSpec, HttpAction, Meaning, NoAction
from handfast.contracts.capability.effects import Effect, Fields
from handfast.contracts.capability.http_reads import FhirRead, GraphqlRead, RestRead
from handfast.contracts.capability.read_rules import check_read_rules, has_loose_scope
from handfast.contracts.capability.reads import FieldPath, FileRead, MailRead, ReadSpec, SqlRead, UiRead
from handfast.contracts.documents import Misplaced, Place
from handfast.contracts.encoding import Label, Model, Name, ParamName, added
from handfast.contracts.templates.text import (
    EACH,
    ITEM,
    STEP_KEY,
    TEXT,
    Bindings,
    ScalarTemplate,
    Template,
    Title,
    references,
    root,
    sole_reference,
    within,
)
from handfast.contracts.templates.text import literal as literal_cell
from handfast.contracts.values.params import Bound, DeclaredParam, Param
from handfast.contracts.values.typed import Value

READS: dict[str, type[ReadSpec]] = {
    "fhir": FhirRead,
    "file": FileRead,
    "graphql": GraphqlRead,
    "mail": MailRead,
    "rest": RestRead,
    "sql": SqlRead,
    "ui_readback": UiRead,
}

_LONGEST_TO_APPEAR_S = 7 * 86_400


@dataclass(frozen=True)
class Kinds:
    """The kinds of read and action that exist. A site adds those of its plug-ins."""

    reads: Mapping[str, type[ReadSpec]]
    actions: Mapping[str, type[ActionSpec]]


def _by_kind(table: Callable[[Kinds], Mapping[str, type[Model]]]) -> BeforeValidator:
    def choose(given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        known = table(info.context or Kinds(READS, ACTIONS))
        if not isinstance(given.get("kind"), str) or given["kind"] not in known:
            raise Misplaced(("kind",), f"it should be one of {', '.join(sorted(known))}")
        spec = known[given["kind"]].model_validate(given)
        is_version_2 = (info.data or {}).get("schema_version") == "handfast.capability/v2"
        return spec.under_version_2() if is_version_2 and isinstance(spec, ReadSpec) else spec

    return BeforeValidator(choose)


class Interface(Model):
    """What a parent, and the admission service, know of a capability without holding its bundle."""

    system: Name
    params: dict[ParamName, Param]
    facts: tuple[ParamName, ...]
    scope: Template | None
    rank: int | None
    timeout_ms: int
    settle_ms: int
    one_request: bool
    may_call_models: bool
    # Whether the system takes more spellings of the scope for one than differ in case and padding.
    loose_scope: bool = added(False)
    saves: bool = added(True)  # False for a look-up.
    finds: bool = added(False)  # Whether the verifier's first read can end it.
    meanings: tuple[Meaning, ...] = added(())
    appears_within_ms: int | None = added(None, ge=0, le=_LONGEST_TO_APPEAR_S * 1000)
    title: Title | None = added(None)
    label: Label | None = added(None)
    labels: dict[ParamName, Label] = added({})

    @property
    def value_names(self) -> set[str]:
        fields = (name for param in self.params.values() if param.item for name in param.item.fields)
        return {*self.params, *fields, *self.facts}

    def bind(self, texts: Mapping[str, str]) -> dict[str, Bound]:
        return {name: param.bind(name, texts.get(name)) for name, param in self.params.items()}


class Capability(Model):
    schema_version: Literal["handfast.capability/v1", "handfast.capability/v2"]
    name: Name
    system: Name
    params: dict[ParamName, DeclaredParam] = {}
    codes: dict[ParamName, Annotated[dict[str, ScalarTemplate], Field(min_length=1)]] = {}
    scope: Template | None = None
    timeout: float = Field(30, gt=0, le=86_400)
    settle: float = Field(5, ge=0, le=3600)
    appears_within: float | None = Field(None, ge=0, le=_LONGEST_TO_APPEAR_S)
    reads: dict[ParamName, Annotated[SerializeAsAny[ReadSpec], _by_kind(lambda kinds: kinds.reads)]] = {}
    identity: dict[ParamName, Annotated[Fields, Field(min_length=1)]] = {}
    action: Annotated[SerializeAsAny[ActionSpec], _by_kind(lambda kinds: kinds.actions)] = NoAction()
    effects: dict[ParamName, Effect] = {}
    facts: dict[ParamName, FieldPath] = {}  # A look-up's, each as `record.field`.
    title: Title | None = added(None)  # Of a run of this capability alone.
    label: Label | None = added(None)
    labels: dict[ParamName, Label] = added({})  # Of parameters, their items' fields, and facts.

    @property
    def saves(self) -> bool:
        return not isinstance(self.action, NoAction)

    @cached_property
    def interface(self) -> Interface:
        facts = {name for effect in self.effects.values() for name in (*effect.facts, *self.echoed(effect))}
        if not self.saves:
            facts = {*self.facts, *(name for match in self.identity.values() for name in self.whole_params(match))}
        exact = [effect for effect in self.effects.values() if effect.exact]
        checked = self.effects or not self.saves
        return Interface(
            system=self.system,
            params={
                name: param.model_copy(update={"choices": tuple(self.codes.get(name, ()))})
                for name, param in self.params.items()
            },
            facts=tuple(sorted(facts)),
            scope=self.scope,
            rank=max((read.rank for read in self.reads.values()), default=None) if checked else None,
            timeout_ms=round(self.timeout * 1000),
            settle_ms=round(self.settle * 1000),
            one_request=self.action.one_request,
            may_call_models=self.action.may_call_models,
            loose_scope=has_loose_scope(self),
            saves=self.saves,
            finds=not self.saves or (bool(exact) and all(effect.if_present == "use" for effect in exact)),
            meanings=self.action.meanings,
            appears_within_ms=None if self.appears_within is None else round(self.appears_within * 1000),
            title=self.title,
            label=self.label,
            labels=self.labels,
        )

    def echoed(self, effect: Effect) -> list[str]:
        """The parameters that an effect confirms whole. Each is a fact under its own name."""
        sure_to_be_checked = effect.count.least and effect.for_each is None
        return [*self.whole_params(effect.match), *self.whole_params(effect.expect)] if sure_to_be_checked else []

    def whole_params(self, fields: Fields) -> list[str]:
        """The parameters with one value that stand alone in one of these fields."""
        names = filter(None, map(sole_reference, fields.values()))
        return [name for name in names if name in self.params and self.params[name].is_scalar]

    def is_input(self, name: str) -> bool:
        """Whether a name stands for something that a step is given, and not for a field of a record."""
        coded = name.endswith(".code") and name.removesuffix(".code") in self.codes
        return coded or name == STEP_KEY or self._declared(name) is not None

    def bindings(self, texts: Mapping[str, str], step_key: str) -> Bindings:
        inputs = self.interface.bind(texts)
        for name, codes in self.codes.items():
            code = codes[value.text] if isinstance(value := inputs[name], Value) else None
            inputs[f"{name}.code"] = None if code is None else Value.of(literal_cell(code, code))
        # The executor fills in the path of each file that was given.
        inputs |= {f"{name}.path": None for name, param in self.params.items() if param.type == "file"}
        return Bindings({**inputs, STEP_KEY: Value("text", step_key)})

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        for name in (ITEM, STEP_KEY):
            if name in (*self.params, *self.identity, *self.effects):
                raise ValueError(f"the name `{name}` is reserved")
        for name in self.codes:
            if name not in self.params or not self.params[name].is_scalar:
                raise Misplaced(("codes", name), "codes belong to a declared parameter that is not a list or a file")
        for field, template in (("scope", self.scope), ("title", self.title)):
            for name in references(template):
                if name not in self.params or not self.params[name].is_scalar:
                    raise Misplaced((field,), f"{{{name}}} is not a parameter with one value")

        identified: list[str] = []
        for name, match in self.identity.items():
            if name not in self.reads:
                raise Misplaced(("identity", name), "there is no read of this name")
            self._check_names(("reads", name), self.reads[name].references(), identified)
            self._check_names(("identity", name), references(match), identified)
            self._check_scalar(("identity", name), None, match)
            self._check_not_ignored(("identity", name), self.reads[name], match)
            identified.append(name)
        for name, read in self.reads.items():
            self._check_names(("reads", name), read.references(), identified)
        files = {f"{name}.path" for name, param in self.params.items() if param.type == "file"}
        self._check_names(("action",), (name for name in self.action.references() if name not in files), identified)
        if (
            isinstance(self.action, HttpAction)
            and self.action.file
            and self.params.get(self.action.file) != Param(type="file")
        ):
            raise Misplaced(("action", "file"), "it must name a `file` parameter that is not optional")
        if self.appears_within is not None and "accepted" not in self.action.meanings:
            raise Misplaced(("appears_within",), "it applies after a reply that the action lists under `accepted`")
        if self.saves and self.facts:
            raise Misplaced(("facts",), "only a look-up, which has no action, has facts here; put them under an effect")
        if not self.saves:
            self._check_look_up()
        self._check_effects(identified)
        check_read_rules(self)
        for name in self.labels:
            if name not in self.interface.value_names:
                raise Misplaced(("labels", name), "there is no parameter, field of an item, or fact of this name")
        return self

    @model_validator(mode="after")
    def _no_read_saves(self) -> Self:
        for name, read in self.reads.items():
            if isinstance(read, RestRead) and isinstance(self.action, HttpAction) and read.may_be(self.action):
                problem = "it has the action's method and path, so each read could be a save"
                raise Misplaced(("reads", name, "path"), problem)
        return self

    def _check_look_up(self) -> None:
        if self.effects or not self.identity:
            raise Misplaced(("action",), "this field is required, but in a look-up: `identity`, and no `effects`")
        if unused := [name for name in self.reads if name not in self.identity]:
            raise Misplaced(("reads", unused[0]), "a look-up must pick one record from each read, under `identity`")
        for fact, source in self.facts.items():
            record, _, path = source.partition(".")
            if record not in self.identity or not path:
                example = f"{next(iter(self.identity))}.{path or source}"
                raise Misplaced(("facts", fact), f"name a record under `identity` and its field, as in {example}")
            self._check_not_ignored(("facts", fact), self.reads[record], [path])

    def _check_effects(self, identified: list[str]) -> None:
        records = list(identified)
        facts: set[str] = set()
        for name, effect in self.effects.items():
            place = ("effects", name)
            if effect.read not in self.reads:
                raise Misplaced((*place, "read"), f"there is no read named {effect.read}")
            read = self.reads[effect.read]
            if effect.for_each and getattr(self.params.get(effect.for_each), "type", None) != "list":
                raise Misplaced((*place, "for_each"), "it must name a list parameter")
            self._check_names(place, effect.references(), records)
            self._check_scalar(place, effect.for_each, effect.templates)
            if effect.change != "created":  # Its record is picked before the save.
                self._check_names((*place, "match"), within(effect.for_each, references(effect.match)), identified)
            self._check_not_ignored(place, read, [*effect.match, *effect.changing])
            for fact, path in effect.facts.items():
                if path not in (*effect.confirmed, *effect.changing, *read.key):
                    problem = f"the check does not cover {path}; match or expect it, call it `assigned`, or use a key"
                    raise Misplaced((*place, "facts", fact), problem)
                if fact in facts:
                    raise Misplaced((*place, "facts", fact), "another effect gives a fact of this name")
                facts.add(fact)
            if effect.single and name not in records:
                records.append(name)
        if self.effects and not any(effect.exact for effect in self.effects.values()):
            raise Misplaced(("effects",), "at least one effect needs an exact count")

    def _check_names(self, place: Place, names: Iterable[str], records: Container[str]) -> None:
        for name in names:
            if EACH in name:
                if self._declared(name) is None:
                    repeated, _, rest = name.rpartition(f".{EACH}")
                    problem = f"has no {{{ITEM}{rest}}}" if rest else "is not a list parameter"
                    raise Misplaced(place, f"`for_each` names {repeated.replace(f'.{EACH}', '')}, which {problem}")
            elif not self.is_input(name) and not ("." in name and root(name) in records):
                problem = f"{{{name}}} is neither a parameter nor a field of a record identified before it"
                raise Misplaced(place, problem)

    def _check_scalar(self, place: Place, repeated: str | None, templates: object) -> None:
        for name in references(templates):
            param = self._declared([*within(repeated, [name])][-1])
            if param and param.type in ("list", "object"):
                raise Misplaced(place, f"{{{name}}} holds several values, and a field is compared with one")

    def _declared(self, name: str) -> Param | None:
        first, *rest = name.split(".")
        param: Param | None = self.params.get(first)
        for part in rest:
            if param and param.is_scalar and part == TEXT:
                param = Param(type="text")
            else:
                param = param and (param.item if part == EACH else param.fields.get(part))
        return param

    @staticmethod
    def _check_not_ignored(place: Place, read: ReadSpec, paths: Iterable[str]) -> None:
        for path in (*paths, *read.key):
            if any(f"{path}.".startswith(f"{ignored}.") for ignored in read.ignored):
                raise Misplaced(place, f"the read ignores {path}, so it cannot be checked")
