"""How many runs may be open or in doubt. A checkpoint must list them all, in one message."""

from dataclasses import dataclass

from handfast.events.log.signing import MAX_EVENT_BYTES
from handfast.events.run.ledger import Ledger
from handfast.events.views.troubles import Trouble

_MOST_LISTED = 25_000
_BYTES_A_RUN = 35  # Its id, two quotes and a comma.
_OTHER_BYTES = 2048  # The rest of the event, and its headers.


@dataclass(frozen=True)
class OpenRunLimit:
    largest_message: int = MAX_EVENT_BYTES

    @property
    def most_listed(self) -> int:
        return min(_MOST_LISTED, (self.largest_message - _OTHER_BYTES) // _BYTES_A_RUN)

    @property
    def limit(self) -> int:
        """The rest of the list is for requests that were under way, and for continuations, which are never refused."""
        return self.most_listed * 4 // 5

    def is_reached(self, ledger: Ledger) -> bool:
        """It then holds until a twentieth have ended, or each run that ended would cost two checkpoints."""
        if not ledger.is_whole:
            return _was_reached(ledger)
        return ledger.live_count > self.limit * 19 // 20 if _was_reached(ledger) else ledger.live_count >= self.limit

    def is_news(self, ledger: Ledger) -> bool:
        """Whether submitters would be misled by the latest checkpoint, which is all that they know of other runs."""
        return self.is_reached(ledger) != _was_reached(ledger)

    def trouble(self, ledger: Ledger) -> Trouble | None:
        if self.is_reached(ledger):
            cause = f"The limit of {self.limit:,} runs open or in doubt was reached, so new ones are refused."
            return Trouble(code="log.too_many_open", about="the log", cause=cause)
        listed = ledger.latest_checkpoint and ledger.latest_checkpoint.live
        if (count := ledger.live_count if ledger.is_whole else len(listed or ())) >= self.limit * 4 // 5:
            cause = f"{count:,} runs are open or in doubt. At {self.limit:,}, new ones will be refused."
            return Trouble(code="log.many_open", about="the log", cause=cause)
        return None


def _was_reached(ledger: Ledger) -> bool:
    return ledger.latest_checkpoint is not None and ledger.latest_checkpoint.full
