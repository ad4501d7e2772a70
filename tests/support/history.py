"""Signed histories built by hand, with no broker, for given/when/then tests of the rules."""

import secrets
from datetime import UTC, datetime, timedelta
from functools import cache, partial

from handfast.contracts.admission import Signers
from handfast.contracts.capability.definition import Interface
from handfast.contracts.encoding import sha256
from handfast.contracts.keys import PrivateKey
from handfast.contracts.policy import Terms
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.plan import Plan, PlannedStep
from handfast.contracts.process.v0 import ProcessContract
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role, Trust, TrustedKey, qualifier_entry
from handfast.events.log import bodies
from handfast.events.log.signing import Entry, sign
from handfast.events.log.slots import OF_ATTEMPT, Address, Slot
from handfast.events.run import skips
from handfast.events.run.causes import causes
from handfast.events.run.inheritance import inherited_facts
from handfast.events.run.ledger import Ledger
from handfast.events.run.memory import PlanNotLoaded, RunNotLoaded
from handfast.events.run.sealing import Opened, Secret
from handfast.events.run.state import Rejection, continuation_id
from handfast.operations.runs.restores import restore_event
from tests.support.admissions import sign_admission

START = datetime(2026, 9, 1, 12, tzinfo=UTC)
UNGATED = Terms(approval_mode="not_gated", gated=False)
HANDOFF = {"from_child": "intake", "source": "patient_id", "to_child": "posting", "target": "patient_id"}


@cache
def key(name: str) -> PrivateKey:
    return PrivateKey(bytes.fromhex(sha256(f"test-only {name}".encode())))


def trust(**others: TrustedKey) -> Trust:
    """One key for each role, named after it, plus any others."""
    keys = {key(role).id: TrustedKey.of(key(role), role, role.value) for role in Role}
    keys |= {key(name).id: trusted for name, trusted in others.items()}
    return Trust(keys=keys, qualification=Signers(qualifier_entry(key("qualifier"), development=True)))


def reason(code: str) -> Reason:
    return Reason(code=code, cause="A cause.", remedy="A remedy.")


def interface(system, param, **changes) -> Interface:
    fields = {
        "system": system,
        "params": {param: {"type": "text"}},
        "facts": ["patient_id"],
        "scope": f"{{{param}}}",
        "rank": 1,
        "timeout_ms": 30_000,
        "settle_ms": 0,
        "one_request": True,
        "may_call_models": False,
    }
    return Interface.model_validate(fields | changes)


def plan_of(steps: dict[str, Interface], digests=None, lasts=timedelta(days=1), **parent) -> Plan:
    digests = digests or {name: sha256(name.encode()) for name in steps}
    admissions = {name: sign_admission(digests[name], key("qualifier"), starts=START, lasts=lasts) for name in steps}
    pinned = {"admission_id", "workflow_version_id", "bundle_content_digest"}
    children = [
        {"name": name, "envelope": name, "bundle": name, **admission.payload.model_dump(include=pinned)}
        for name, admission in admissions.items()
    ]
    return Plan(
        parent=ProcessContract.model_validate({"name": "referral", "children": children} | parent),
        steps={
            name: PlannedStep(interface=steps[name], bundle_digest=digests[name], admission=admissions[name])
            for name in steps
        },
    )


def own(admitted: Plan, names, **parent) -> Plan:
    """Some of a plan's steps, under our own schema."""
    children = [child for child in admitted.parent.children if child.name in names]
    made = HandfastProcess.model_validate({"name": "referral", "children": children} | parent)
    return Plan(parent=made, steps={name: admitted.steps[name] for name in names}, package_digest=f"sha256:{'0' * 64}")


def referral(intake=None, **parent) -> Plan:
    """Intake on `emr` hands patient_id to posting on `billing`. `intake` changes its interface."""
    steps = {"intake": interface("emr", "mrn", **intake or {}), "posting": interface("billing", "patient_id")}
    return plan_of(steps, **{"handoffs": [HANDOFF]} | parent)


def steps_plan(intake=None, *, after_posting=False, **parent) -> Plan:
    """`referral` under our own schema, and with a third step if asked."""
    steps = {"intake": interface("emr", "mrn", **intake or {}), "posting": interface("billing", "patient_id")}
    steps |= {"letter": interface("post", "address")} if after_posting else {}
    return own(plan_of(steps), steps, **{"handoffs": [HANDOFF]} | parent)


def pause(code="action.busy") -> bodies.Pause:
    return bodies.Pause(reason=reason(code), patience=60)


def loading(ledger, entries, attempt):
    """Try something on a ledger, and load from `entries` whatever it asks for."""
    while True:
        try:
            return attempt()
        except PlanNotLoaded as missing:
            ledger.load_plan(missing.seq, entries[missing.seq - 1])
        except RunNotLoaded as missing:
            own = [entry for entry in entries if f".{missing.run_id}." in entry.subject]
            loading(ledger, entries, partial(ledger.load_run, missing.run_id, own, missing.before))


class History:
    """A log and its ledger. Each method appends what an honest role would, unless told otherwise."""

    def __init__(self, keys: Trust | None = None, version=1):
        self.version = version
        self.trust = keys or trust()
        self.ledger = Ledger(self.trust)
        self.entries: list[Entry] = []
        self.rejections: list[Rejection] = []
        self.now = START
        self.run = None  # The latest one requested, which the other methods write to.
        self._secret = Secret.generate()

    def store(self, entry: Entry):
        """Append any entry at all. Returns the event or the rejection."""
        entry = entry._replace(seq=len(self.entries) + 1)
        self.applied = loading(self.ledger, self.entries, lambda: self.ledger.apply(entry))
        result = self.applied.result
        self.entries.append(entry)
        if isinstance(result, Rejection):
            self.rejections.append(result)
        return result

    def entries_of(self, run_id):
        return [entry for entry in self.entries if f".{run_id}." in entry.subject]

    def reload(self, run_id):
        """A run as a process folds it that loads it only now."""
        loading(self.ledger, self.entries, lambda: self.ledger.load_run(run_id, self.entries_of(run_id)))
        return self.ledger.run(run_id)

    def append(self, address, body, by=None):
        """Sign with the key named `by`, or else with that of the first role that may."""
        return self.store(sign(body, address, key(by or body.allowed_roles[0]), self.now))

    def record(self, step, body, by=None, mark=""):
        if body.slot in OF_ATTEMPT:
            mark = mark or self.run.steps[step].attempt.mark
        address = (self.run.steps[step] if step else self.run).address(body.slot, mark)
        if not body.causes:
            body = body.model_copy(update={"causes": causes(self.run, address, body)})
        return self.append(address, body, by)

    def junk(self, step, slot):
        return self.store(Entry(0, (self.run.steps[step] if step else self.run).address(slot).subject, "", "", b"junk"))

    def value(self, name, text="some value"):
        return self._secret.seal(Opened.new(name, "text", text))

    def request(self, plan=None, terms=UNGATED, run_id=None, by=None, items=0, **fields):
        plan = plan or referral()
        logged = self.ledger.logged(plan) or self.append(
            Address(Slot.PLAN, mark=f"{plan.digest}-0"), bodies.PlanLogged(plan=plan)
        )
        inputs = {param: self.value(param) for name in plan.steps for param in plan.supplied(name)}
        tested = [name for names in plan.graph.when.values() for name in names if "." not in name]
        listed = [f"{child}:{position + 1}" for child in plan.graph.for_each for position in range(items)]
        inputs |= {name: self.value(name) for name in (*tested, *listed)}
        honest = {"inputs": inputs, "inputs_tag": "0" * 64, "keys_at": 1, "keys_digest": "0" * 64}
        honest["version"] = self.version
        body = bodies.Requested(causes=(logged.digest,), plan_at=logged.seq, terms=terms, **honest | fields)
        run_id = run_id or secrets.token_hex(16)
        self.append(Address(Slot.REQUEST, run_id), body, by)
        self.run = self.ledger.run(run_id)
        return self.run

    def inputs(self, step):
        return {name: source.sealed for name, source in self.run.sources(self.run.steps[step]).items()}

    def ask(self, step):
        tags = {name: sealed.tag for name, sealed in self.inputs(step).items()}
        return self.record(step, bodies.Asked(inputs=tags, expires_at=self.now + timedelta(hours=1)))

    def answer(self, step, approved=True, by=None):
        return self.record(step, bodies.Answered(approved=approved), by)

    def permit(self, step, scope="a patient", inputs=None, maker="admission", by=None):
        scoped = self.run.steps[step].interface.scope is not None
        tag = bodies.ScopeTag(key_id=maker, tag=sha256(scope.encode())) if scoped else None
        return self.record(step, bodies.Permitted(inputs=inputs or self.inputs(step), scope=tag), by)

    def baseline(self, step, by=None):
        return self.record(step, bodies.BaselineTaken(identified="", snapshot=""), by)

    def claim(self, step, nonce="first", by=None):
        return self.record(step, bodies.Claimed(nonce=nonce), by)

    def skip(self, step, by="admission"):
        tested = {name: source.sealed.tag for name, source in skips.tested(self.run, self.run.steps[step]).items()}
        return self.record(step, bodies.Claimed(skipped=tested), by)

    def find(self, step, by="verifier", rank=1, fact="patient_id"):
        return self.record(step, bodies.Claimed(found=bodies.Found(rank=rank, facts={fact: self.value(fact)})), by)

    def withhold(self, step, code="identity.not_found"):
        return self.record(step, bodies.Claimed(withheld=reason(code)), "verifier")

    def act(self, step, status="replied", model_calls=0, by=None):
        return self.record(step, bodies.Acted(status=status, model_calls=model_calls, reason=reason(status)), by)

    def check(self, step, verdict="confirmed", by=None, mark="", **fields):
        found = {"facts": {"patient_id": self.value("patient_id")}} if verdict == "confirmed" else {}
        honest = {"rank": self.run.steps[step].interface.rank} | (found or {"reason": reason(f"check.{verdict}")})
        body = bodies.Rechecked if mark else bodies.Checked
        return self.record(step, body(verdict=verdict, **honest | fields), by, mark)

    def start(self, step):
        self.permit(step)
        self.baseline(step)
        return self.claim(step)

    def save(self, step, status="replied", verdict="confirmed", **fields):
        self.start(step)
        self.act(step, status)
        return self.check(step, verdict, **fields)

    def reconcile(self, step, finding, verdict="confirmed", executor_stopped=False, **fields):
        mark = secrets.token_hex(4)
        self.record(step, bodies.Inquired(), mark=mark)
        self.check(step, verdict, mark=mark, **fields)
        return self.record(step, bodies.Resolved(finding=finding, executor_stopped=executor_stopped), mark=mark)

    def receipt(self, statement=None, by="receipt"):
        return self.record(
            None, bodies.ReceiptSigned(receipt=Receipt.sign(statement or self.run.statement, key(by))), by
        )

    def announce(self, body, by=None):
        """An event of the log as a whole."""
        return self.append(Address(body.slot, mark=secrets.token_hex(4)), body, by)

    def revoke(self, step):
        return self.announce(
            bodies.Revoked(admission_id=self.run.plan.steps[self.run.steps[step].child].admission.payload.admission_id)
        )

    def announce_keys(self, keys=None, by="operator"):
        return self.announce(self.ledger.announced.lacking(keys or self.trust, len(self.entries) + 1), by)

    def enrol(self, journal="first", by="executor"):
        return self.announce(bodies.Enrolled(journal=journal, systems=self.trust.keys[key(by).id].systems), by)

    def restore(self):
        self.latest_restore = self.announce(restore_event(self.ledger, version=2)).digest

    def attest(self, journal="first", by="executor", **fields):
        return self.announce(
            bodies.Attested(
                restore=self.latest_restore, journal=journal, systems=self.trust.keys[key(by).id].systems, **fields
            ),
            by,
        )

    def cut_off(self):
        return self.announce(bodies.Cutoff(restore=self.latest_restore))

    def doubt(self, step, scope="a patient", claim="1" * 64):
        tag = scope and bodies.ScopeTag(key_id="admission", tag=sha256(scope.encode()))
        return self.record(step, bodies.Doubted(claim=claim, scope=tag), mark=secrets.token_hex(4))

    def acknowledge(self, seq, by="operator"):
        fingerprint = self.entries[seq - 1].fingerprint
        return self.announce(bodies.Acknowledged(entry=seq, fingerprint=fingerprint, note="A <b>test</b>."), by)

    def continue_run(self, **fields):
        """Request the latest run's continuation."""
        earlier = self.run
        honest = {"inputs": earlier.request.body.inputs, "inherited": inherited_facts(earlier)}
        terms, run_id = earlier.request.body.terms, continuation_id(earlier.id)
        return self.request(earlier.plan, terms, run_id, "person", continues=earlier.id, **honest | fields)

    def correct(self, name, **fields):
        inputs = self.run.request.body.inputs | {name: self.value(name, "another value")}
        return self.continue_run(**{"inputs": inputs, "corrected": (name,)} | fields)

    def checkpoint(self):
        ledger = self.ledger
        return self.announce(
            bodies.Checkpoint(through=ledger.position, chain=ledger.chain, live=tuple(ledger.live_ids))
        )

    @property
    def outcomes(self):
        return [step.outcome for step in self.run.steps.values()]

    @property
    def outcome(self):
        return self.run.statement.predicate.outcome if self.run.statement else None

    @property
    def broken_rules(self):
        return [rejection.reason.code for rejection in self.rejections]
