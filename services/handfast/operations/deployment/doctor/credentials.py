"""Checks of what expires or is withdrawn: keys, certificates and admissions."""

from collections.abc import Container, Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from cryptography import x509

from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.operations.deployment.doctor.checks import Check, failed, ok, refused, unknown, warning
from handfast.operations.deployment.keys import KEY_NAMES, successor_of, trusted_as
from handfast.services.site.certificates import WARNED_WITHIN
from handfast.services.site.config import KeyName, Settings
from handfast.services.site.files import read_bytes
from handfast.services.site.keyring import Keyring, read_key
from handfast.services.site.variables import Unset


def key_checks(settings: Settings, keyring: Keyring, withdrawn: Container[str] | None) -> Iterator[Check]:
    """Each key on this host, and each that its settings expect. `withdrawn` is None if the log is out of reach."""
    for name in KEY_NAMES:
        if isinstance(path := keyring.path(name), Unset):
            yield unknown(f"key {name}", path.refusal.cause)
        elif path.exists() or name in settings.keys or name in settings.service_credentials:
            try:
                yield _key(settings, name, path, keyring.trust(), withdrawn)
            except Refusal as refusal:
                yield refused(f"key {name}", refusal)


def _key(settings: Settings, role: KeyName, path: Path, trust: Trust, withdrawn: Container[str] | None) -> Check:
    name, half = f"key {role}", trusted_as(role, read_key(path), trust)
    side = {"executor": "act", "verifier": "read"}.get(role)
    served = [system for system, access in settings.systems.items() if side and getattr(access, side)]
    if lacking := [system for system in served if half.systems is not None and system not in half.systems]:
        return failed(name, f"{half.id} is not trusted for {', '.join(lacking)}.", "Bring trust.json up to date.")
    if withdrawn is not None and half.id in withdrawn:
        return failed(name, f"{half.id} is retired.", f"Replace it with `handfast keys rotate {role}`.")
    if path.stat().st_mode & 0o077:
        return warning(name, f"Other users can read or change {path}.", "Run `chmod 600` on it.")
    if successor_of(path).exists():
        return warning(name, "Its rotation has begun.", f"End it with `handfast keys rotate {role} --finish`.")
    if withdrawn is None:
        return unknown(name, f"{half.id} is trusted. Only the log can say whether it is retired.")
    return ok(name, f"{half.id} is trusted{', for development only' if half.development else ''}.")


def certificate_check(path: Path, now: datetime) -> Check:
    remedy = "Renew it. `handfast topology` renews those that it issued."
    try:
        expires_at = x509.load_pem_x509_certificate(read_bytes(path)).not_valid_after_utc
    except Refusal as refusal:
        return refused("certificate", refusal)
    except ValueError:
        return failed("certificate", f"{path} is not a certificate in PEM form.", remedy)
    if expires_at <= now:
        return failed("certificate", f"{path} expired on {expires_at:%Y-%m-%d}.", remedy)
    detail = f"{path} expires on {expires_at:%Y-%m-%d}."
    return warning("certificate", detail, remedy) if expires_at - now < WARNED_WITHIN else ok("certificate", detail)


def admission_checks(
    plans: Iterable[Plan], trust: Trust, withdrawn: Container[str], now: datetime, notice: timedelta
) -> Iterator[Check]:
    for plan in plans:
        for step, planned in plan.steps.items():
            if (admission := planned.any_admission) is None:
                continue
            name, payload = f"admission {plan.parent.name}.{step}", admission.payload
            try:
                plan.admit(step, signers=trust.qualification, now=now, withdrawn=withdrawn)
            except Refusal as refusal:
                yield refused(name, refusal)
                continue
            detail = f"{payload.admission_id} expires at {payload.expires_at}."
            near = datetime.fromisoformat(payload.expires_at) - now < notice
            yield warning(name, detail, "Qualify the bundle again before then.") if near else ok(name, detail)
