"""Who may change which records now. A permit is a place in line, and the log's order is the line."""

from collections.abc import Iterator

from handfast.events.run.state import Step

_Line = dict[Step, None]


class Scopes:
    """Steps conflict on one system if their tags are equal, or cannot be compared.

    A step with no scope has no tag. Tags made by different admission keys cannot be compared, so
    rotating that key costs some concurrency for a moment, and no safety.
    """

    def __init__(self) -> None:
        self._lines: dict[str, dict[str | None, dict[str | None, _Line]]] = {}
        # Steps that a restore put in doubt with no permit and no tag. There can be thousands at once.
        self._unplaced: dict[str, _Line] = {}

    def update(self, step: Step) -> list[Step]:
        """Take account of a step's state. Returns the steps whose turn this may have changed."""
        placed = step.permit is not None or step.scope is not None
        woken = self._update_unplaced(step, step.holds_scope and not placed)
        if not placed:
            return woken
        maker, tag = _place(step)
        lines = self._lines.setdefault(step.interface.system, {}).setdefault(maker, {})
        if step.holds_scope:
            lines.setdefault(tag, {})[step] = None
            return [*woken, *self._placed_rivals(step)] if step.unresolved else woken
        if step not in lines.get(tag, {}):
            return woken
        del lines[tag][step]
        if not lines[tag]:
            del lines[tag]
        return [*woken, *self._placed_rivals(step)]

    def ahead_of(self, step: Step) -> Step | None:
        """A step that this one must wait for; one that awaits reconciliation, if there is any."""
        assert step.permit is not None
        ahead = None
        for rival in (*self._placed_rivals(step), *self._unplaced.get(step.interface.system, ())):
            if rival.unresolved and not rival.awaits_hold:
                return rival
            if rival.unattested or rival.permit is None or rival.permit.seq < step.permit.seq:
                ahead = rival
        return ahead

    def _update_unplaced(self, step: Step, holds: bool) -> list[Step]:
        system = step.interface.system
        if holds:
            self._unplaced.setdefault(system, {})[step] = None
            changes_turns = step.unresolved and not step.awaits_hold
        elif changes_turns := step in self._unplaced.get(system, ()):
            del self._unplaced[system][step]
            changes_turns = not self._unplaced[system]
        if not changes_turns:
            return []
        return [other for lines in self._lines.get(system, {}).values() for line in lines.values() for other in line]

    def _placed_rivals(self, step: Step) -> Iterator[Step]:
        maker, tag = _place(step)
        for other_maker, lines in self._lines.get(step.interface.system, {}).items():
            for line in [lines.get(tag, {})] if other_maker == maker else lines.values():
                yield from (rival for rival in line if rival is not step)


def _place(step: Step) -> tuple[str | None, str | None]:
    return (scope.key_id, scope.tag) if (scope := step.scope) else (None, None)
