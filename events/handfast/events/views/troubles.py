"""Troubles of the deployment itself, which no run's status would show.

A row of `KINDS` and a finder in `services/lookout/` make one known to `doctor`, `status`, the console, the metric
`handfast_trouble` and monitors. They are observations, not entries of the log, and no rule reads them.
"""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, ConfigDict, Field

from handfast.contracts.encoding import Instant, Model, Name, as_text
from handfast.contracts.refusal import Reason


class TroubleKind(NamedTuple):
    check: str  # What `doctor` lists it under.
    fails: bool  # Otherwise `doctor` only warns, until a step waits.
    notice_after_s: float  # So that a restart or a hiccup wakes nobody.
    remedy: str
    plainly: str  # For people in the console, who cannot mend it.


_MAKE_ROOM = "Run `handfast archive`, or give the NATS server more disk or a higher `max_file_store`."
_RENEW = (
    "Renew it (`handfast topology` renews its own), put it on its host, and restart the NATS server and services there."
)
_END_RUNS = "Finish, cancel or settle some: `handfast status` says what each waits for."
_TELL = "Tell whoever runs Handfast here."

KINDS = {
    "log.filling": TroubleKind(
        "disk", False, 0, _MAKE_ROOM, f"Handfast is running short of disk space. Work goes on for now. {_TELL}"
    ),
    "log.full": TroubleKind(
        "disk",
        True,
        0,
        f"{_MAKE_ROOM} Work goes on by itself once there is room.",
        f"Handfast has run out of disk space, so no new work starts. Nothing is lost, and it goes on by itself once "
        f"there is room. {_TELL}",
    ),
    "log.unwritable": TroubleKind(
        "disk",
        True,
        5,
        "See the NATS server's log. If its disk has been full, make room and restart it: newer servers store nothing "
        "until then.",
        f"Handfast cannot record anything, so work has paused. Nothing is lost. {_TELL}",
    ),
    "log.many_open": TroubleKind(
        "open runs", False, 0, _END_RUNS, "A great deal of work is unfinished. Soon no new work will start."
    ),
    "log.too_many_open": TroubleKind(
        "open runs",
        True,
        0,
        f"{_END_RUNS} New runs are taken again once the receipt service has seen a twentieth of them end.",
        "Too much work is unfinished, so no new work starts. Nothing is lost, and it goes on once some is finished.",
    ),
    "certificate.expiring": TroubleKind(
        "certificate", False, 0, _RENEW, f"A certificate that Handfast needs will soon run out. {_TELL}"
    ),
    "certificate.expired": TroubleKind(
        "certificate", True, 0, _RENEW, f"A certificate that Handfast needs has run out, so work may pause. {_TELL}"
    ),
    "system.down": TroubleKind(
        "system",
        True,
        20,
        "Bring the system back. Steps that wait go on by themselves. Resume the runs that have stopped.",
        "{about} is not answering, so work that needs it may stop before saving.",
    ),
    "service.absent": TroubleKind(
        "service",
        False,
        20,
        "Start it with `handfast serve`. If it is running, see its output and its link to the hub. "
        "If it runs release 0.1.0, upgrade it.",
        f"Part of Handfast is not running. {_TELL}",
    ),
}
NOTHING_IS_STORED = ("log.full", "log.unwritable")  # These keep every service from being ready.


def _known(code: str) -> str:
    if code not in KINDS:
        raise ValueError("it is no kind of trouble")
    return code


# Hosts tell each other these, unsigned, and they end up on terminals.
Told = Annotated[str, AfterValidator(lambda text: as_text(text[:600]))]


class Trouble(Model):
    """Something wrong with the deployment now. Programs match on `code`."""

    model_config = ConfigDict(extra="ignore")

    code: Annotated[str, AfterValidator(_known)]
    about: Told = Field(description="Which disk, certificate, system or service. With `code`, it names the trouble.")
    cause: Told
    system: Name | None = None
    service: Name | None = None
    waiting_steps: int = Field(0, ge=0)
    first_gives_up_at: Instant | None = None

    @property
    def name(self) -> tuple[str, str]:
        return self.code, self.about

    @property
    def kind(self) -> TroubleKind:
        return KINDS[self.code]

    @property
    def reason(self) -> Reason:
        count = self.waiting_steps
        waiting = "" if not count else " 1 step waits for it." if count == 1 else f" {count:,} steps wait for it."
        return Reason(code=self.code, cause=self.cause + waiting, remedy=self.kind.remedy)
