"""How Handfast says no."""

from pydantic import BaseModel, ConfigDict


class Reason(BaseModel):
    """Why something stopped. Programs match on `code`. The prose never holds a user's value."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    code: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy} [{self.code}]"


class Refusal(Exception):
    """A decision not to go on. Outages are other exceptions, and are retried; a refusal is final."""

    def __init__(self, code: str, cause: str, remedy: str) -> None:
        super().__init__(code, cause, remedy)
        self.code = code
        self.cause = cause
        self.remedy = remedy

    @classmethod
    def of(cls, reason: Reason) -> "Refusal":
        return cls(reason.code, reason.cause, reason.remedy)

    @property
    def reason(self) -> Reason:
        return Reason(code=self.code, cause=self.cause, remedy=self.remedy)

    def at(self, place: object) -> "Refusal":
        """The same refusal, saying where it arose."""
        return Refusal(self.code, f"{place}: {self.cause}", self.remedy)

    def __str__(self) -> str:
        return str(self.reason)


class Transient(Refusal):
    """A system failed in a way that can pass. A step with `patience` waits; to anything else it is a refusal."""

    def __init__(self, code: str, cause: str, remedy: str, retry_after: float = 0) -> None:
        super().__init__(code, cause, remedy)
        self.retry_after = retry_after  # The seconds that the system asked for.

    def at(self, place: object) -> "Transient":
        return Transient(self.code, f"{place}: {self.cause}", self.remedy, self.retry_after)


class NoRoom(Refusal):
    """The log takes no more of this for now. Nothing was stored, so the same request may be made again later."""
