"""Who may change which records now. A permit is a place in line, and the log's order is the line."""

from collections.abc import Iterator

from handfast.events.run.steps import Step

_Line = dict[Step, None]


class Scopes:
    """Steps conflict on one system if their tags are equal, or cannot be compared.

    A step with no scope has no tag. Tags made by different admission keys cannot be compared, so
    rotating that key costs some concurrency for a moment, and no safety.
    """

    def __init__(self) -> None:
        self._lines: dict[str, dict[str | None, dict[str | None, _Line]]] = {}
        # Steps that a restore put in doubt with no one tag. There can be thousands at once.
        self._unplaced: dict[str, _Line] = {}
        self._aside: dict[str, _Line] = {}  # Steps that have left the line until what holds their scope is settled.

    def update(self, step: Step) -> list[Step]:
        """Take account of a step's state. Returns the steps whose turn this may have changed."""
        placed = step.was_permitted or step.scope is not None
        aside = self._aside.setdefault(step.interface.system, {})
        if step.is_out_of_line:
            aside[step] = None
        else:
            aside.pop(step, None)
        woken = self._update_unplaced(
            step, step.holds_scope and (not placed or bool(step.doubts and step.has_several_scopes))
        )
        if not placed:
            return woken
        maker, tag = _place(step)
        lines = self._lines.setdefault(step.interface.system, {}).setdefault(maker, {})
        if step.holds_scope:
            lines.setdefault(tag, {})[step] = None
            return [*woken, *self._placed_rivals(step)] if step.unresolved or step.is_yet_to_appear else woken
        if step not in lines.get(tag, {}):
            return woken
        del lines[tag][step]
        if not lines[tag]:
            del lines[tag]
        if step.ever_in_doubt or step.attempt.status == "accepted":
            return [*woken, *self._placed_rivals(step), *aside]
        # The rest still wait for the first. Waking each, to look along the whole line, would cost its length cubed.
        return [*woken, *(min(line, key=_in_line_since) for line in self._rival_lines(step) if line)]

    def rivals(self, step: Step) -> Iterator[Step]:
        """The steps that hold its scope, or are in line for it."""
        yield from self._placed_rivals(step)
        yield from self._unplaced.get(step.interface.system, ())

    def ahead_of(self, step: Step) -> Step | None:
        """A step that this one must wait for; one that is in doubt or yet to appear, if there is any."""
        ahead, since = None, step.attempt.in_line_since
        for rival in self.rivals(step):
            if rival.unresolved and not rival.awaits_hold:
                return rival
            rival_since = rival.attempt.in_line_since
            is_ahead = rival.unattested or rival_since is None or since is None or rival_since < since
            if is_ahead and not (ahead and ahead.is_yet_to_appear):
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
        lines = [line for lines in self._lines.get(system, {}).values() for line in lines.values()]
        return [other for line in (*lines, self._aside[system]) for other in line]

    def _placed_rivals(self, step: Step) -> Iterator[Step]:
        return (rival for line in self._rival_lines(step) for rival in line if rival is not step)

    def _rival_lines(self, step: Step) -> Iterator[_Line]:
        maker, tag = _place(step)
        for other_maker, lines in self._lines.get(step.interface.system, {}).items():
            yield from [lines.get(tag, {})] if other_maker == maker else lines.values()


def _in_line_since(step: Step) -> int:
    return step.attempt.in_line_since or 0


def _place(step: Step) -> tuple[str | None, str | None]:
    return (scope.key_id, scope.tag) if (scope := step.scope) else (None, None)
