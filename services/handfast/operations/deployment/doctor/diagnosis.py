from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import PlanLogged
from handfast.events.log.signing import verify
from handfast.events.log.slots import Slot
from handfast.operations.deployment.doctor import credentials
from handfast.operations.deployment.doctor.checks import Check, ok, refused, unknown
from handfast.operations.deployment.doctor.rights import rights_check
from handfast.operations.deployment.doctor.server import NAMES, server_checks
from handfast.operations.deployment.doctor.systems import read_check
from handfast.operations.deployment.doctor.troubles import checks_without_the_log, trouble_checks
from handfast.operations.plans.loading import load_plan
from handfast.operations.session import Client, StrPath
from handfast.services.host import Host
from handfast.services.nats.bus import Bus
from handfast.services.nats.history import entries_in


async def every_check(client: Client, parents: Iterable[StrPath]) -> list[Check]:
    settings, now = client.settings, datetime.now(UTC)
    plans = [load_plan(Path(parent), with_paths=True, settings=settings) for parent in parents]
    checks = await _server(client)
    if settings.tls and settings.tls.cert:
        checks.append(credentials.certificate_check(settings.tls.cert, now))
    try:
        trust = client.keys.trust()
    except Refusal as refusal:
        checks += [refused("trust", refusal), unknown("admissions", "They cannot be judged without the trust file.")]
        return checks + await _reads(client, plans)
    checks.append(ok("trust", f"{settings.trust_path} lists {len(trust.keys) + len(trust.qualification.root)} keys."))

    withdrawn = None
    if any(check.name == "streams" and check.status in ("ok", "warning") for check in checks):
        try:
            async with client.open_log() as host:
                withdrawn, plans = host.node.ledger.withdrawn, plans or await _latest_plans(host)
            checks += await trouble_checks(client)
        except Refusal as refusal:
            checks.append(refused("log", refusal))
        if settings.service_credentials:
            checks.append(await rights_check(settings))
    if withdrawn is None:
        checks += checks_without_the_log(settings)
    checks += credentials.key_checks(settings, client.keys, withdrawn)
    notice = timedelta(days=settings.expiry_warning_days)
    admissions = list(credentials.admission_checks(plans, trust, withdrawn or (), now, notice))
    if withdrawn is None:
        admissions.append(unknown("admissions", "The log is out of reach, and with it any revocation."))
    checks += admissions or [unknown("admissions", "No admitted parent is known here.", "Name a parent's folder.")]
    return checks + await _reads(client, plans)


async def _server(client: Client) -> list[Check]:
    settings = client.settings
    try:
        if settings.embedded:
            async with client.open_log() as host:
                return await server_checks(host.bus, host.store, embedded=True)
        bus = Bus(settings.nats, settings.credentials, settings.tls)  # A session would make the missing streams.
        async with bus.running() as store:
            return await server_checks(bus, store, embedded=False)
    except Refusal as refusal:
        at_fault = "streams" if refusal.code.startswith(("log.", "restore.")) else "server"
        return [
            refused(name, refusal) if name == at_fault else unknown(name, "The log did not open.") for name in NAMES
        ]


async def _latest_plans(host: Host) -> list[Plan]:
    ledger, latest = host.node.ledger, {}
    for entry in await entries_in(host.node, host.store, Slot.PLAN):
        with suppress(Refusal):  # Rejected entries have alerts of their own.
            body = verify(entry, ledger.trust).body
            if isinstance(body, PlanLogged) and body.plan.parent.kind != "trial":
                latest[body.plan.parent.name] = body.plan
    return list(latest.values())


async def _reads(client: Client, plans: Sequence[Plan]) -> list[Check]:
    checks = []
    for name, system in client.settings.systems.items():
        steps = (step for plan in plans for step in plan.steps.values() if step.interface.system == name)
        pointed_at = {Path(step.bundle_path) for step in steps if step.bundle_path and Path(step.bundle_path).is_dir()}
        if unset := client.config.unset.get(("systems", name, "read")):
            checks.append(unknown(f"read {name}", unset.cause, "Run this with the verifier's environment."))
        elif system.read is None and system.act is None and ("systems", name, "act") not in client.config.unset:
            continue  # It only runs code.
        elif system.read is None:
            checks.append(unknown(f"read {name}", "This host's deploy.yaml does not say how to read it."))
        else:
            bundles = system.bundles or (() if client.settings.production else sorted(pointed_at))
            checks.append(await read_check(name, system.read, bundles))
    return checks
