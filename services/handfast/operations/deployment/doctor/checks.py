from typing import Literal, TypeAlias

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal

Status: TypeAlias = Literal["ok", "warning", "failed", "unknown"]


class Check(Model):
    name: str
    status: Status  # `unknown` is for what cannot be seen from here. It is never taken for `ok`.
    detail: str
    remedy: str | None = None


def ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def warning(name: str, detail: str, remedy: str) -> Check:
    return Check(name=name, status="warning", detail=detail, remedy=remedy)


def failed(name: str, detail: str, remedy: str) -> Check:
    return Check(name=name, status="failed", detail=detail, remedy=remedy)


def unknown(name: str, detail: str, remedy: str | None = None) -> Check:
    return Check(name=name, status="unknown", detail=detail, remedy=remedy)


def refused(name: str, refusal: Refusal) -> Check:
    return failed(name, f"{refusal.cause} [{refusal.code}]", refusal.remedy)
