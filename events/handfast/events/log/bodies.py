"""What each kind of event says, and which roles may say it. No field here holds a value in the clear."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias

from pydantic import AwareDatetime, Field, StringConstraints

from handfast.contracts.admission import Signer
from handfast.contracts.capability.judge import Verdict
from handfast.contracts.code.manifest import Oid
from handfast.contracts.encoding import Hex, Model, Name, PublicKey, StepName, ValueName, added
from handfast.contracts.policy import Terms
from handfast.contracts.process.plan import Plan
from handfast.contracts.receipts.evidence import EvidenceReceipt
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Holder, Role
from handfast.events.log import lifecycles
from handfast.events.log.slots import MAX_ATTEMPTS, RUN_ID, Slot

MAX_NOTE_CHARACTERS = 2000
MAX_PATIENCE_S = 7 * 86_400

RunId = Annotated[str, StringConstraints(pattern=f"^{RUN_ID.pattern}$")]
BatchId: TypeAlias = RunId
Sequence = Annotated[int, Field(ge=1, lt=2**53)]
Systems: TypeAlias = tuple[Name, ...] | None  # None: every system.
JournalId = Annotated[str, StringConstraints(pattern=r"^[\w-]+$", max_length=64)]  # A counted \w is slow to compile.
Seconds = Annotated[float, Field(ge=0, le=MAX_PATIENCE_S)]
Box: TypeAlias = str  # Base64 of an XSalsa20-Poly1305 secret box.

ActionStatus: TypeAlias = Literal[
    "replied",  # The acting side saw success.
    "failed",  # It saw an error. The save may have landed all the same.
    "unanswered",  # It was sent, and no reply came.
    "unfinished",  # Another machine took the work on, and had not ended it by the deadline.
    "unreachable",  # It never left the machine.
    "withheld",  # The executor won the claim, and then found a reason not to act.
    "lost",  # The executor said nothing by its deadline. The verifier writes this.
    # Replies to which the capability's author has given a meaning.
    "refused",
    "busy",
    "accepted",
]
Finding: TypeAlias = Literal["saved", "not_saved", "handled_outside"]


class Sealed(Model):
    """A value. Anyone can compare tags; only a key holder can open the box."""

    tag: Hex
    box: Box


def tags(sealed: Mapping[str, Sealed]) -> dict[str, str]:
    return {name: value.tag for name, value in sealed.items()}


class ScopeTag(Model):
    key_id: str
    tag: Hex


class Pause(Model):
    """Why a step waits, and for how long its site lets it."""

    reason: Reason
    patience: Seconds  # Only a step's first pause before its action, and first after it, set a budget.
    seconds: Seconds = added(0)  # Until the next attempt.

    @property
    def is_for_scope(self) -> bool:
        return self.reason.code.startswith("scope.")


class Found(Model):
    rank: int | None
    facts: dict[ValueName, Sealed]


class Body(Model):
    slot: ClassVar[Slot]
    roles: ClassVar[tuple[Role, ...]] = ()  # For a step's events, `lifecycles` says.

    causes: tuple[Hex, ...] = ()
    # Of the rules that a reader needs. It is left out where it is 1, so that hosts of that version can read it.
    version: int = added(1, ge=1)

    @classmethod
    def writers(cls) -> tuple[Role, ...]:
        return cls.roles or lifecycles.writers(cls.slot)

    @property
    def allowed_roles(self) -> tuple[Role, ...]:
        return self.writers()


class SinceVersion2(Body):
    version: int = Field(2, ge=2)


class PlanLogged(Body):
    slot = Slot.PLAN
    roles = (Role.SUBMITTER, Role.PERSON)

    plan: Plan


class Requested(Body):
    slot = Slot.REQUEST
    roles = (Role.SUBMITTER, Role.PERSON)

    plan_at: Sequence
    terms: Terms
    inputs: dict[ValueName, Sealed]
    inputs_tag: Hex
    keys_at: Sequence
    keys_digest: Hex
    pieces: tuple[Hex, ...] = ()  # What its files occupy in the object store.
    continues: RunId | None = None
    inherited: dict[StepName, dict[ValueName, Sealed]] = {}  # The facts of steps that are not run again.
    corrected: tuple[ValueName, ...] = added(())  # The inputs that differ from those of the run that it continues.
    batch: BatchId | None = added(None)  # The worklist that it is a row of. A continuation has its first run's.
    given_by: Holder | None = added(None)  # The person who gave that worklist, and so chose the inputs.
    caller: Name | None = added(None)  # The gateway's token that asked for it. A continuation has its first run's.

    @property
    def allowed_roles(self) -> tuple[Role, ...]:
        return (Role.PERSON,) if self.continues else self.roles


class Batched(SinceVersion2):
    """A worklist is given to be run. It permits nothing: each row still needs a request of its own."""

    slot = Slot.BATCH
    roles = (Role.SUBMITTER, Role.PERSON)

    batch: BatchId
    process: str = Field(max_length=256)
    work: Hex  # What its rows' keys belong to.
    plan_at: Sequence
    terms: Terms
    rows: Annotated[int, Field(ge=1, lt=2**31)]  # Of the file, bad ones included.
    manifest: Hex  # In the object store: which rows belong to which run.
    contents: Hex  # In the object store, encrypted: the file's name and cells.
    keys_at: Sequence
    keys_digest: Hex
    keyed_by_content: bool
    retry_halted: bool  # Rows that had stopped before this event are tried once more, or corrected.
    unattended: bool  # No command waits for it, so a console carries it on.
    replaces: tuple[BatchId, ...] = ()  # It is a later copy of these, which start no more rows.
    corrects: dict[RunId, RunId] = {}  # The id that an edited row would have as new work, and the run that it is of.


class Discarded(SinceVersion2):
    """A batch's encrypted copy of its file is destroyed."""

    slot = Slot.DISCARD
    roles = (Role.OPERATOR, Role.RECEIPT)

    batch: BatchId


class Asked(Body):
    slot = Slot.ASK

    inputs: dict[ValueName, Hex]
    expires_at: AwareDatetime


class Answered(Body):
    slot = Slot.ANSWER

    approved: bool
    note: Box | None = None


class Permitted(Body):
    slot = Slot.PERMIT

    inputs: dict[ValueName, Sealed]
    scope: ScopeTag | None


class BaselineTaken(Body):
    slot = Slot.BASELINE

    identified: Box
    snapshot: Box | None = None
    snapshot_digest: Hex | None = None  # Names it in the object store, when it is too large for here.


class Claimed(Body):
    """The one point of no return. With a nonce the attempt has started. With anything else it never will."""

    slot = Slot.CLAIM

    nonce: str | None = None
    withheld: Reason | None = None
    unchanged: bool | None = None  # In a trial: whether a second look found the reads as they were.
    found: Found | None = added(None)  # The record is there, so the step ends with nothing sent.
    absent: bool = added(False)  # It is not there, so a person must now be asked before it is created.
    skipped: dict[str, Hex] | None = added(None)  # The tags of the values that its `when` tests.
    pause: Pause | None = added(None)  # A later attempt takes this one's place.
    traced: bool = added(False)  # An earlier attempt left a trace, so the step is checked and not sent again.

    @property
    def variants(self) -> list[str]:
        """What it says. A sound one says exactly one thing."""
        names = ("nonce", "withheld", "found", "absent", "skipped", "pause", "traced")
        return [name for name in names if getattr(self, name) not in (None, False)]


class Acted(Body):
    slot = Slot.ACTION

    status: ActionStatus
    model_calls: Annotated[int, Field(ge=0, lt=2**31)] | None
    reason: Reason | None = None
    screen_rank: Literal[3, 4] | None = None  # Of what the acting screen showed. It verifies nothing.
    detail: Box | None = None
    outputs: dict[ValueName, Sealed] = {}  # A transform's files.
    pieces: tuple[Hex, ...] = ()  # What they occupy in the object store.
    retry_after: Seconds = added(0)  # What a `busy` reply asked for.
    lasting: bool = added(False)  # What made it `unreachable` cannot pass, so no other attempt is made.

    @property
    def allowed_roles(self) -> tuple[Role, ...]:
        return (Role.VERIFIER,) if self.status == "lost" else self.writers()


class Extended(SinceVersion2):
    """Code has ended in time, and whoever claimed it is still storing its files."""

    slot = Slot.EXTENSION

    seconds: Annotated[int, Field(ge=1, le=3600)]


class Waited(SinceVersion2):
    """A system fails in a way that can pass. With no pause: it can be read again, after the action."""

    slot = Slot.WAIT

    attempt: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)]
    after_action: bool
    pause: Pause | None


class Checked(Body):
    slot = Slot.CHECK

    verdict: Verdict
    rank: int | None
    unchanged: bool = False
    traces: bool = True
    facts: dict[ValueName, Sealed] = {}
    reason: Reason | None = None
    differences: Box | None = None
    pause: Pause | None = added(None)  # Nothing was saved, and a later attempt follows.
    other_changes: Hex | None = added(None)  # A tag of the differences, if all are beside the confirmed effects.


class Delivered(SinceVersion2):
    """The run's outputs, under a key that only its submitter is given."""

    slot = Slot.OUTPUTS
    roles = (Role.ADMISSION,)

    outputs: Box | None = None
    withheld: Reason | None = None


class Stopped(Body):
    slot = Slot.STOP
    roles = (Role.PERSON, Role.ADMISSION)

    note: Box | None = None


class ReceiptSigned(Body):
    slot = Slot.RECEIPT
    roles = (Role.RECEIPT,)

    receipt: Receipt
    evidence: EvidenceReceipt | None = None  # For a version 1 parent.


class Doubted(SinceVersion2):
    """An executor's journal holds a claim for this step's work that the log has lost."""

    slot = Slot.DOUBT

    claim: Hex
    scope: ScopeTag | None


class Held(SinceVersion2):
    """The scope of a step that is in doubt with no permit. None if it rests on a fact that was lost."""

    slot = Slot.HOLD

    scope: ScopeTag | None


class Inquired(Body):
    slot = Slot.INQUIRY


class Rechecked(Checked):
    slot = Slot.RECHECK


class Resolved(Body):
    slot = Slot.RESOLUTION

    finding: Finding
    executor_stopped: bool = False
    note: Box | None = None
    accepts: Hex | None = added(None)  # The recheck's `other_changes`.


class Erased(Body):
    slot = Slot.ERASURE
    roles = (Role.OPERATOR, Role.RECEIPT)  # The receipt service keeps the retention period.


class Shared(SinceVersion2):
    """A person gives a colleague the secret of a run, or of a batch's copy of its file. It permits nothing."""

    slot = Slot.SHARE
    roles = (Role.PERSON,)

    key_id: str = Field(max_length=64)
    holder: Holder  # As the sharer's trust.json names that key.
    secret: Box = Field(max_length=512)  # See `RunKeys.share`.
    batch: BatchId | None = None


class Revoked(Body):
    slot = Slot.REVOCATION
    roles = (Role.OPERATOR,)

    admission_id: Oid


class Retired(Body):
    slot = Slot.RETIREMENT
    roles = (Role.OPERATOR,)

    key_id: str


class Restored(Body):
    slot = Slot.RESTORE
    roles = (Role.OPERATOR,)

    executors: dict[str, Systems] = added({})  # Keys, or journals.


class Enrolled(SinceVersion2):
    """A journal, before its first claim."""

    slot = Slot.ENROLMENT
    roles = (Role.EXECUTOR,)

    journal: JournalId
    systems: Systems


class Attested(SinceVersion2):
    """Every claim in this journal that the restore lost is now reported. An operator can vouch in its place."""

    slot = Slot.ATTESTATION
    roles = (Role.EXECUTOR, Role.OPERATOR)

    restore: Hex
    journal: JournalId
    systems: Systems  # For which it speaks. Hosts' trust files may differ on that, and the log must not.
    peers: dict[JournalId, Systems] = {}  # Journals that it had seen enrolled, which must answer too.
    lost_runs: dict[RunId, tuple[StepName, ...]] = {}  # The log has lost these whole. With the steps that were claimed.


class Cutoff(SinceVersion2):
    """The wait for attestations is over."""

    slot = Slot.CUTOFF
    roles = (Role.RECEIPT,)

    restore: Hex


class AnnouncedKey(Model):
    role: Role
    public_key: PublicKey
    systems: Systems


class Announced(SinceVersion2):
    slot = Slot.ANNOUNCEMENT
    roles = (Role.OPERATOR, Role.ADMISSION, Role.EXECUTOR, Role.VERIFIER, Role.RECEIPT)

    keys: dict[str, AnnouncedKey]
    qualifiers: dict[str, Signer]


class Acknowledged(SinceVersion2):
    """An operator has looked at a rejected entry. It still counts for nothing."""

    slot = Slot.ACKNOWLEDGEMENT
    roles = (Role.OPERATOR,)

    entry: Sequence
    fingerprint: Hex
    note: str = Field(min_length=1, max_length=MAX_NOTE_CHARACTERS)  # For auditors, so in the clear.


class Checkpoint(Body):
    slot = Slot.CHECKPOINT
    roles = (Role.RECEIPT,)

    through: Annotated[int, Field(ge=0, lt=2**53)]
    chain: Hex
    live: tuple[RunId, ...] | None  # The runs that a restart must load. None if there are too many.
    full: bool = added(False)  # Submitters are to request no new run. It is advice, and no rule reads it.
    closes_archive: bool = added(False)  # It ends an archive's file, and does not say that the log ended there.

    @property
    def allowed_roles(self) -> tuple[Role, ...]:
        return Archived.roles if self.closes_archive and self.live is None else self.roles


class Archived(SinceVersion2):
    """A stretch of the log is in a file, and may be freed. So is each run whose line has an entry in it."""

    slot = Slot.ARCHIVE
    roles = (Role.OPERATOR, Role.RECEIPT)

    after: Annotated[int, Field(ge=0, lt=2**53)]  # It counts only if the last archive ended here.
    through: Sequence  # Also its slot's mark.
    chain: Hex
    fingerprint: Hex  # Of that entry, for a host that has read up to it and no further.
    file: str = Field(max_length=4096)  # Where it was written.
    digest: Hex  # Of that file, but for its last line.
    runs: Annotated[int, Field(ge=0, lt=2**53)]
    # The catalogue, in the object store. It covers the earlier archives too.
    shards: tuple[Hex, ...] = Field(min_length=1)
    lasting: Hex
    kept: Hex

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.shards, self.lasting, self.kept)


class Alert(Body):
    slot = Slot.ALERT
    roles = (Role.RECEIPT, Role.EXECUTOR, Role.ADMISSION, Role.VERIFIER)

    reason: Reason
    entry: Sequence | None = None


_KINDS: list[type[Body]] = [*Body.__subclasses__(), *SinceVersion2.__subclasses__(), Rechecked]
BODIES = {body.slot: body for body in _KINDS if body is not SinceVersion2}
