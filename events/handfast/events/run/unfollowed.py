"""The little that a partial view knows of the runs whose entries it passes over."""

from handfast.events.log.bodies import Checkpoint


class Unfollowed:
    """Junk in a run's slots counts even if it came before the request. This tells which ids can have none."""

    def __init__(self, since: int) -> None:
        """Every entry after `since` is seen."""
        self._since = since
        self._listed: frozenset[str] | None = None if since else frozenset()  # Live at a checkpoint since then.
        self._passed: dict[str, int] = {}  # The latest entry of each run that has had one after that.

    def note_entry(self, run_id: str, seq: int) -> None:
        self._passed[run_id] = seq

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        if checkpoint.live is not None and checkpoint.through >= self._since:
            self._since, self._listed = checkpoint.through, frozenset(checkpoint.live)
            self._passed = {run_id: seq for run_id, seq in self._passed.items() if seq > self._since}

    def may_be_live(self, run_id: str) -> bool:
        return self._listed is None or run_id in self._listed or run_id in self._passed
