"""A capability.yaml on its way through `learn`: without its old check, as a stand-in, and with the new one."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from handfast.contracts.capability.definition import Capability, Kinds
from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.documents import Plain, load_yaml, validate
from handfast.contracts.learning.draft import Draft, Entry, listed
from handfast.contracts.learning.editing import Added, Document, cannot_edit, still_says
from handfast.contracts.learning.emitting import UNSURE, one_line
from handfast.contracts.learning.values import unchecked

_SECTIONS = ("reads", "identity", "effects")
_STAND_IN = "handfast_learn"


def authors_part(document: Document, earlier: Sequence[Added]) -> None:
    """Take out what an earlier `learn` wrote, unless the author has edited it, or written something that needs it."""
    whole = document.at()
    removable = [added for added in earlier if document.is_untouched(added, whole) and _is_of_the_check(added.place)]
    while True:
        gone = {added.place for added in removable}
        kept = [
            repr(value) + (f" {{{name}." if section == "identity" else "")
            for section in _SECTIONS
            for name, value in _mapping(whole.get(section)).items()
            if (section, name) not in gone
        ]
        text = " ".join([*kept, repr(whole.get("action"))])
        reads = {
            str(effect.get("read"))
            for name, effect in _mapping(whole.get("effects")).items()
            if ("effects", name) not in gone and isinstance(effect, dict)
        }
        needed = [
            added
            for added in removable
            if len(added.place) == 2 and (name := added.place[1])
            if f"{{{name}." in text or f":{name}." in text or (added.place[0] == "reads" and name in reads)
        ]
        if not needed:
            break
        removable = [added for added in removable if added not in needed]
    for added in reversed(removable):
        if len(added.place) != 1 or added.place == ("scope",):
            document.remove(added)
    for added in earlier:
        if len(added.place) == 1 and added.place[0] in _SECTIONS and added.text in document.text:
            if not document.at(*added.place):
                document.remove(added)
            else:
                document.added.append(added)
    document.added += [added for added in earlier if len(added.place) == 2 and added not in removable]


def capability_in(
    document: Document, source: str, kinds: Kinds, settings: Mapping[str, Mapping[str, Any]] = {}
) -> Capability:
    """With empty headings passed over, and these `settings` added to its reads."""
    written, lines = load_yaml(document.text.encode(), source)
    if isinstance(written, dict):
        written = {name: value for name, value in written.items() if name not in _SECTIONS or value != ""}
        for name, read in _mapping(written.get("reads")).items():
            if isinstance(read, dict) and read.get("kind") == "rest":
                written["reads"][name] = {"key": "id"} | read
            if isinstance(read, dict):
                written["reads"][name] = _with(written["reads"][name], settings.get(name, {}))
    return validate(Capability, written, source, lines=lines, context=kinds)


def stand_in(document: Document, settings: Mapping[str, Mapping[str, Any]]) -> bytes:
    """The same save, with a check that no save can meet. Its trial takes its turn, and holds the scope until closed."""
    written = document.at()
    identity = _mapping(written.get("identity"))
    reads = {name: _with(read, settings.get(name, {})) for name, read in _mapping(written.get("reads")).items()}
    reads = {name: read for name, read in reads.items() if name in identity} or dict(list(reads.items())[:1])
    reads = {name: {part: said for part, said in read.items() if part != "only"} for name, read in reads.items()}
    reads = reads or {_STAND_IN: {"kind": "sql", "key": "id", "query": "select 1 as id"}}
    effect = {"read": next(iter(reads)), "change": "created", "match": {_STAND_IN: "never"}}
    written |= {"settle": Plain("0"), "reads": reads, "identity": identity, "effects": {_STAND_IN: effect}}
    return "".join(f"{one_line(name, value)}\n" for name, value in written.items() if name != "appears_within").encode()


def with_check(
    document: Document, source: str, kinds: Kinds, draft: Draft, samples: int
) -> tuple[Capability, list[str]]:
    """Add the draft to the document. Returns what it then says, and every doubt."""
    earlier = document.at()

    def order(entry: Entry) -> tuple[int, tuple[str, ...]]:
        return (-1 if len(entry.place) != 2 else _SECTIONS.index(entry.place[0])), entry.place[:-1]

    for _, entries in groupby(sorted(draft.entries, key=order), key=order):
        document.add(list(entries))
    if not still_says(earlier, document.at()):
        raise cannot_edit(source)
    capability = capability_in(document, source, kinds)
    general = [*draft.doubts, *document.unplaced]
    if missed := unchecked(capability):
        general.insert(0, f"no record was seen to hold {listed(missed)}, so a wrong value there would pass.")
    of_entries = [f"in `{entry.place[-1]}`, {doubt}" for entry in draft.entries for doubt in entry.doubts]
    doubts = list(dict.fromkeys([*general, *of_entries]))
    ending = " Give it another sample, with other values, to settle what is unsure." if doubts else ""
    saves = "one save" if samples == 1 else f"{samples} saves"
    document.comment(
        [f"`handfast learn` drafted this check from {saves}.{ending}", *(UNSURE + doubt for doubt in general)]
    )
    return capability, doubts


def heading(document: Document, name: str, systems: Iterable[str]) -> list[Entry]:
    """What the author may leave out: the version, and a name and a system that the folder or deploy.yaml imply."""
    written, choices = _mapping(document.at()), list(systems)
    implied = {"schema_version": "handfast.capability/v2", "name": name}
    if len(choices) == 1 or name in choices:
        implied["system"] = name if name in choices else choices[0]
    return [Entry((part,), value) for part, value in implied.items() if written and part not in written]


def has_learned_reads(capability: Capability, earlier: Sequence[Added]) -> bool:
    return any(added.place == ("reads", name) for added in earlier for name in capability.reads)


def check_editable(document: Document, source: str) -> None:
    """Refuse before the save, and not after it, a file that could not take the check."""
    copy, reads = Document(document.to_bytes(), source), _mapping(document.at("reads"))
    places = [*((section,) for section in _SECTIONS), *(("reads", name) for name in reads), ()]
    for number, place in enumerate(places):
        copy.add([Entry((*place, f"{_STAND_IN}_{number}"), "x")])
    if not still_says(document.at(), copy.at()) or repr(copy.at()).count(_STAND_IN) != len(places):
        raise cannot_edit(source)


def _with(read: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**read, **more}
    if "envelope" in more:
        merged["envelope"] = _mapping(read.get("envelope")) | more["envelope"]
    if "empty" in more:
        merged["empty"] = [*one_or_more(read.get("empty", [])), *more["empty"]]
    return merged


def _is_of_the_check(place: tuple[str, ...]) -> bool:
    return place in ((), ("scope",)) or (len(place) == 2 and place[0] in _SECTIONS)


def _mapping(given: Any) -> dict[str, Any]:
    return given if isinstance(given, dict) else {}
