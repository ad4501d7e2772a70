"""Who may change which records now. A permit is a place in line, and the log's order is the line."""

from collections.abc import Iterator

from handfast.events.state import Step

_Line = dict[int, Step]  # By the sequence number of the step's permit.


class Scopes:
    """Steps conflict on one system if their tags are equal, or cannot be compared.

    A step with no scope has no tag. Tags made by different admission keys cannot be compared, so
    rotating that key costs some concurrency for a moment, and no safety.
    """

    def __init__(self) -> None:
        self._lines: dict[str, dict[str | None, dict[str | None, _Line]]] = {}

    def update(self, step: Step) -> list[Step]:
        """Take account of a step's state. Returns the steps whose turn this may have changed."""
        if step.permit is None:
            return []
        maker, tag = _place(step)
        lines = self._lines.setdefault(step.interface.system, {}).setdefault(maker, {})
        if step.holds_scope:
            lines.setdefault(tag, {})[step.permit.seq] = step
            return list(self._rivals(step)) if step.unresolved else []
        if lines.get(tag, {}).pop(step.permit.seq, None) is None:
            return []
        if not lines[tag]:
            del lines[tag]
        return list(self._rivals(step))

    def ahead_of(self, step: Step) -> Step | None:
        """A step that this one must wait for; one that awaits reconciliation, if there is any."""
        assert step.permit is not None
        ahead = None
        for rival in self._rivals(step):
            assert rival.permit is not None
            if rival.unresolved:
                return rival
            if rival.permit.seq < step.permit.seq:
                ahead = rival
        return ahead

    def _rivals(self, step: Step) -> Iterator[Step]:
        maker, tag = _place(step)
        for other_maker, lines in self._lines.get(step.interface.system, {}).items():
            for line in [lines.get(tag, {})] if other_maker == maker else lines.values():
                yield from (rival for rival in line.values() if rival is not step)


def _place(step: Step) -> tuple[str | None, str | None]:
    assert step.permit is not None
    scope = step.permit.body.scope
    return (scope.key_id, scope.tag) if scope else (None, None)
