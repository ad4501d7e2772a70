"""Where an event lives. Each decision has one subject, and the first entry there takes it for good."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

NONE = "_"  # No name of a system, run or step can be this.

RUN_ID = re.compile(r"[0-9a-f]{32}")
MAX_ATTEMPTS = 200


class Slot(StrEnum):
    # Of the log as a whole.
    PLAN = "plan"
    REVOCATION = "revocation"
    RETIREMENT = "retirement"
    RESTORE = "restore"
    CHECKPOINT = "checkpoint"
    ALERT = "alert"
    ANNOUNCEMENT = "announcement"
    ACKNOWLEDGEMENT = "acknowledgement"
    ENROLMENT = "enrolment"
    ATTESTATION = "attestation"
    CUTOFF = "cutoff"
    BATCH = "batch"
    DISCARD = "discard"
    ARCHIVE = "archive"
    # Of a run.
    REQUEST = "request"
    STOP = "stop"
    OUTPUTS = "outputs"
    RECEIPT = "receipt"
    ERASURE = "erasure"
    SHARE = "share"
    # Of a step.
    ASK = "ask"
    ANSWER = "answer"
    PERMIT = "permit"
    BASELINE = "baseline"
    CLAIM = "claim"
    ACTION = "action"
    CHECK = "check"
    EXTENSION = "extension"
    WAIT = "wait"
    # Of a step that a restore puts in doubt.
    DOUBT = "doubt"
    HOLD = "hold"
    # Of a step that awaits reconciliation.
    INQUIRY = "inquiry"
    RECHECK = "recheck"
    RESOLUTION = "resolution"


RESTORING = frozenset({Slot.RESTORE, Slot.ENROLMENT, Slot.ATTESTATION, Slot.CUTOFF})
# These bear on every later entry, so a process that starts from a checkpoint reads them all.
LASTING = RESTORING | {Slot.REVOCATION, Slot.RETIREMENT, Slot.ANNOUNCEMENT, Slot.ACKNOWLEDGEMENT}
LOG_SLOTS = LASTING | {Slot.PLAN, Slot.CHECKPOINT, Slot.BATCH, Slot.DISCARD, Slot.ARCHIVE}
BEFORE_CLAIM = frozenset({Slot.ASK, Slot.ANSWER, Slot.PERMIT, Slot.BASELINE})
FROM_CLAIM = frozenset({Slot.CLAIM, Slot.ACTION, Slot.CHECK})
OF_ATTEMPT = FROM_CLAIM | {Slot.PERMIT, Slot.BASELINE}  # From the second attempt on, its number is their mark.
RECONCILING = frozenset({Slot.INQUIRY, Slot.RECHECK, Slot.RESOLUTION})
_MARKED_OF_STEP = RECONCILING | {Slot.EXTENSION, Slot.WAIT, Slot.DOUBT, Slot.HOLD}
STEP_SLOTS = BEFORE_CLAIM | FROM_CLAIM | _MARKED_OF_STEP
_OF_LOG_OR_RUN = frozenset({Slot.ALERT, Slot.SHARE})
# These can happen more than once, so each carries a mark of its own, and junk cannot block the next.
MARKED = LOG_SLOTS | _MARKED_OF_STEP | _OF_LOG_OR_RUN | {Slot.ERASURE}

_SUBJECT = re.compile(
    rf"hf\.([\w-]+)\.({'|'.join(Slot)})\.({NONE}|{RUN_ID.pattern})\.([\w:-]+)(?:=([\w:-]+))?", re.ASCII
)
_LATER_ATTEMPTS = frozenset(map(str, range(2, MAX_ATTEMPTS + 1)))


class Address(NamedTuple):
    slot: Slot
    run: str = NONE
    system: str = NONE
    step: str = NONE
    mark: str = ""

    @property
    def subject(self) -> str:
        return f"hf.{self.system}.{self.slot}.{self.run}.{self.step}" + (f"={self.mark}" if self.mark else "")

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(subject: str) -> "Address | None":
        """None for a subject that is no slot at all."""
        if not (parts := _SUBJECT.fullmatch(subject)):
            return None
        system, name, run, step, mark = parts.groups("")
        slot = Slot(name)
        of_step = slot in STEP_SLOTS
        well_formed = (
            (system != NONE) == (step != NONE) == of_step
            and (bool(mark) == (slot in MARKED) or (slot in OF_ATTEMPT and mark in _LATER_ATTEMPTS))
            and (slot in _OF_LOG_OR_RUN or (run == NONE) == (slot in LOG_SLOTS))
        )
        return Address(slot, run, system, step, mark) if well_formed else None


def of_run(run_id: str) -> str:
    return f"hf.*.*.{run_id}.*"


def of_slot(slot: Slot) -> str:
    return f"hf.{'*' if slot in STEP_SLOTS else NONE}.{slot}.*.*"
