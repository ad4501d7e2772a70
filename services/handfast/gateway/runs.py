"""What a caller can do: start a run of a served parent, and see how its own runs stand."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from pydantic import Field

from handfast.contracts.keys import PrivateKey
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, Trust
from handfast.events.log.catalogue import ArchivedRun, RunArchived
from handfast.events.log.slots import RUN_ID
from handfast.events.log.store import Unavailable
from handfast.events.log.versions import not_upgraded
from handfast.events.run.outputs import Outputs
from handfast.events.run.state import Run
from handfast.gateway.parameters import parameters_in
from handfast.gateway.problems import Problem, log_down
from handfast.operations.archives.reading import archived_line
from handfast.operations.plans.loading import plan_for
from handfast.operations.runs.chains import chain_of
from handfast.operations.runs.foresight import known_stops
from handfast.operations.runs.inputs import check_filled
from handfast.operations.runs.reports import receipt_file
from handfast.operations.runs.run_keys import is_callers
from handfast.operations.runs.running import submit_plan
from handfast.operations.runs.statuses import RunStatus, status_of_archived, with_continuation, with_outputs
from handfast.operations.session import Client
from handfast.services.host import Host
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_forever
from handfast.services.site.acceptance import check_accepted
from handfast.services.site.config import Settings
from handfast.services.site.keyring import Keys

LOG_WITHIN_S = 8.0
_STORED_BYTES_PER_S = 1 << 20


class Answer(RunStatus):
    """The object of `handfast run --json`, with the run's outputs."""

    outputs: Outputs | None = Field(None, repr=False, description="By `step.fact`. Null until the run has ended.")
    continuation: "Answer | None" = Field(None, description="The latest run that has carried this one on.")


class Parents:
    """Each is read again for every request, so that a renewed admission needs no restart."""

    def __init__(self, settings: Settings, folders: Iterable[Path]) -> None:
        self._settings = settings
        self._folders: dict[str, Path] = {}
        for folder in folders:
            name = self._read(folder).parent.name
            if self._folders.setdefault(name, folder) != folder:
                cause = f"{self._folders[name]} and {folder} are both named {name}."
                raise Refusal("gateway.same_name", cause, "Give each parent a name of its own.")
        if not self._folders:
            raise Refusal("usage", "There is no parent to serve.", "Name at least one.")

    def plan(self, name: str) -> Plan:
        if name not in self._folders:
            detail = "The gateway serves no process of this name."
            raise Problem(404, "gateway.unknown_process", detail, "/openapi.json lists those that it does.")
        plan = self._read(self._folders[name])
        if plan.parent.name != name:
            raise Refusal("gateway.renamed", f"{self._folders[name]} is no longer {name}.", "Restart the gateway.")
        return plan

    def plans(self) -> list[Plan]:
        return [self.plan(name) for name in self._folders]

    def _read(self, folder: Path) -> Plan:
        plan = plan_for(self._settings, folder)
        check_accepted(self._settings, plan, self._settings.terms())
        return plan


@dataclass(frozen=True)
class _SubmittersKeys:
    """Where a person's key lies beside the submitter's, as in development, it must open nothing for a caller."""

    site: Keys

    def trust(self) -> Trust:
        return self.site.trust()

    def signing(self, role: Role) -> PrivateKey:
        return self.site.signing(Role.SUBMITTER)

    def opening(self, role: Role) -> list[PrivateKey]:
        return self.site.opening(role) if role == Role.SUBMITTER else []


class Runs:
    def __init__(self, client: Client, host: Host, is_stopping: Callable[[], bool]) -> None:
        self._client, self._host, self._is_stopping = client, host, is_stopping
        self._node = Node(host.node.follower, _SubmittersKeys(client.keys))
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._node.signer(Role.SUBMITTER)
        _ = client.keys.run_keys_secret  # Refused now, and not at the first request.
        if host.store.version < 2:
            raise not_upgraded("The gateway")

    async def start(self, caller: str, plan: Plan, key: str, body: bytes) -> str:
        """The id of the run that this key names, once its request is in the log."""
        terms = self._client.settings.terms()
        with tempfile.TemporaryDirectory(prefix="handfast-") as folder:
            texts = await asyncio.to_thread(self._inputs, plan, body, Path(folder))
            for name, refusal in known_stops(self._node, plan, terms, plan.steps):
                if refusal.code == "admission.mismatch":  # A renewal is half written. The run would only halt.
                    raise refusal.at(f"Step {name} of {plan.parent.name}")
            # The log takes one request for a key whatever happens. Taking turns spares it the losers' files.
            turn = self._turns.setdefault((plan.work_digest, key), asyncio.Lock())
            async with self._log(len(body) / _STORED_BYTES_PER_S), turn:
                return await submit_plan(self._client, plan, texts, terms, key, caller)

    async def answer(self, caller: str, run_id: str, wait_s: int) -> Answer:
        try:
            return await self._answer_from_log(caller, run_id, wait_s)
        except RunArchived as archived:
            async with self._log():
                line = await archived_line(self._node, archived.run.id)
                return await self._archived(line[0], await self._archived(line[-1], None) if line[1:] else None)

    async def _archived(self, run: ArchivedRun, continuation: Answer | None) -> Answer:
        status = await status_of_archived(self._node, run)
        return Answer(**dict(status) | {"archived": Path(run.file).name, "continuation": continuation})

    async def _answer_from_log(self, caller: str, run_id: str, wait_s: int) -> Answer:
        async with self._log():
            run, latest = await self._with_latest(caller, run_id)
        if wait_s and not latest.ended:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._client.wait_until(self._host, latest.id, lambda run: run.ended or self._is_stopping())
        async with self._log():
            run, latest = await self._with_latest(caller, run_id) if wait_s else (run, latest)
            return await self._answer(run, None if latest.id == run.id else await self._answer(latest, None))

    async def receipt(self, caller: str, run_id: str) -> bytes:
        try:
            async with self._log():
                run = await self._own(caller, run_id)
        except RunArchived:
            detail = "The run has been archived, and its receipt with it."
            raise Problem(410, "run.archived", detail, "Ask the gateway's operator for it.") from None
        if run.receipt is not None:
            return receipt_file(run.receipt.body.receipt)
        if run.ended:
            detail = "The run has no receipt, because a rejected entry took its place in the log."
            raise Problem(409, "log.rejected_entry", detail, "Tell the gateway's operator.")
        remedy = "Ask again once its `outcome` is not null."
        raise Problem(409, "run.open", "The run has not ended, so it has no receipt yet.", remedy, {"Retry-After": "1"})

    def _inputs(self, plan: Plan, body: bytes, folder: Path) -> dict[str, str]:
        params = parameters_in(body, plan, folder)
        check_filled(self._client, plan, params)
        return checked_inputs(plan, params)

    async def _own(self, caller: str, run_id: str) -> Run:
        """Another's run is answered as one that is not there. So is a prefix, which could match another's."""
        follower = self._node.follower
        await retry_forever(follower.catch_up)
        try:
            run = await retry_forever(lambda: follower.run(run_id)) if RUN_ID.fullmatch(run_id) else None
        except RunArchived as archived:
            if archived.run.summary and is_callers(self._node, archived.run.summary, caller):
                raise
            run = None
        follower.ledger.check_judged()
        if run is None or not is_callers(self._node, run, caller):
            raise Refusal("run.unknown", "This token has started no run with this id.", "")
        return run

    async def _with_latest(self, caller: str, run_id: str) -> tuple[Run, Run]:
        run = await self._own(caller, run_id)
        return run, (await chain_of(self._node, run))[-1]

    async def _answer(self, run: Run, continuation: Answer | None) -> Answer:
        status = await with_outputs(self._node, run, await with_continuation(self._node, run))
        has_none = status.outcome is not None and not run.plan.graph.outputs
        return Answer(**dict(status) | {"outputs": {} if has_none else status.outputs, "continuation": continuation})

    @asynccontextmanager
    async def _log(self, extra_s: float = 0) -> AsyncIterator[None]:
        """The services wait for the log without limit. A caller must get an answer."""
        try:
            async with asyncio.timeout(LOG_WITHIN_S + extra_s):
                yield
        except (TimeoutError, Unavailable):
            raise log_down() from None
