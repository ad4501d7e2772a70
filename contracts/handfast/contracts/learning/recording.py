"""The reads of one try, kept whole, so that an edited check can be judged against them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from handfast.contracts.capability.baseline import check_baseline, find, identify
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.judge import Judgement, judge
from handfast.contracts.capability.reads import ReadSpec
from handfast.contracts.encoding import Model, digest_of
from handfast.contracts.learning.request import request_lines
from handfast.contracts.learning.sample import Period
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import EACH, Bindings
from handfast.contracts.values.records import Snapshot, Table, load_exact
from handfast.contracts.values.stored_as import Column


class Seen(NamedTuple):
    bindings: Bindings
    before: Snapshot
    after: Snapshot


class _Read(Model):
    question: str  # A digest of what it asked the system.
    columns: dict[str, Column]
    before: tuple[bytes, ...]
    after: tuple[bytes, ...]


class Recording(Model):
    texts: dict[str, str]
    step_key: str
    period: Period
    request: tuple[str, ...]
    reply: tuple[str, ...]
    reads: dict[str, _Read]

    @classmethod
    def of(
        cls, capability: Capability, texts: Mapping[str, str], seen: Seen, period: Period, reply: tuple[str, ...]
    ) -> Self:
        reads = {
            name: _Read(
                question=_question(spec, seen.bindings),
                columns=dict(seen.after[name].columns),
                before=tuple(seen.before[name].rows.values()),
                after=tuple(seen.after[name].rows.values()),
            )
            for name, spec in capability.reads.items()
        }
        request, step_key = tuple(request_lines(capability, seen.bindings)), seen.bindings.text("{step_key}")
        return cls(texts=dict(texts), step_key=step_key, period=period, request=request, reply=reply, reads=reads)

    def as_read_by(self, capability: Capability) -> Seen:
        """What this capability would have seen. It is refused if it would have asked or sent anything else."""
        seen = Seen(capability.bindings(self.texts, self.step_key), {}, {})
        for name in dict.fromkeys([*capability.identity, *capability.reads]):
            spec, kept = capability.reads[name], self.reads.get(name)
            if kept is None or kept.question != _question(spec, seen.bindings):
                raise _differs(f"The read `{name}` is new, or asks the system something else")
            seen.before[name], seen.after[name] = (
                table_of(spec, rows, kept.columns) for rows in (kept.before, kept.after)
            )
            if match := capability.identity.get(name):
                seen = seen._replace(bindings=identify(name, match, seen.before[name], seen.bindings))
        if tuple(request_lines(capability, seen.bindings)) != self.request:
            raise _differs("The action would send something else")
        return seen


def unfiltered(capability: Capability) -> Capability:
    """With reads that keep every field, since an edit may take one out of `ignore`."""
    reads = {name: read.model_copy(update={"ignore": (), "only": None}) for name, read in capability.reads.items()}
    return capability.model_copy(update={"reads": reads})


def judged(capability: Capability, seen: Seen) -> Judgement:
    """As the verifier would. What would have stopped the step before its save is refused."""
    if (facts := find(capability, seen.bindings, seen.before)) is not None:
        return Judgement("confirmed", facts=facts)
    check_baseline(capability, seen.bindings, seen.before)
    return judge(capability, *seen)


def _question(spec: ReadSpec, bindings: Bindings) -> str:
    values = [bindings.json(f"{{{name}}}") for name in spec.references() if EACH not in name]
    return digest_of([spec.model_dump_json(exclude={"key", "ignore", "only", "stored_as"}), repr(values)])


def table_of(spec: ReadSpec, rows: Iterable[bytes], columns: Mapping[str, Column]) -> Table:
    table = spec.table()
    table.columns = columns
    for row in rows:
        table.add(load_exact(row))
    return table


def _differs(what: str) -> Refusal:
    return Refusal("try.differs", f"{what} than in the last try.", "Only a new save can tell: leave out --no-save.")
