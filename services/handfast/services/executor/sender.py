"""What a kind of action must provide."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from handfast.contracts.capability.actions import ActionSpec, Meaning
from handfast.contracts.templates.text import Bindings
from handfast.services.site.access import Access
from handfast.services.site.bundles import Bundle
from handfast.services.site.kinds import ACTIONS_GROUP, implementation

MAX_DETAIL_CHARACTERS = 4096

SENDERS = {
    "browser": "handfast.services.executor.browser:BrowserSender",
    "command": "handfast.services.executor.command:CommandSender",
    "execute": "handfast.services.executor.execute:ExecuteSender",
    "flow": "handfast.services.executor.flow:FlowSender",
    "http": "handfast.services.executor.http:HttpSender",
    "sql": "handfast.services.executor.sql:SqlSender",
}

S = TypeVar("S", bound=ActionSpec)


@dataclass(frozen=True)
class Report:
    """What the acting side saw. It is recorded, and never believed."""

    status: Literal["replied", "failed", "unanswered", "unfinished", "unreachable"] | Meaning
    summary: str = ""  # Goes into the log in the clear, so it must hold no value.
    detail: str = field(default="", repr=False)  # Encrypted: an error body, say.
    model_calls: int | None = None  # Ignored for a kind that cannot call a model.
    screen_rank: Literal[3, 4] | None = None
    retry_after: float = 0  # The seconds that a `busy` reply asked for.
    lasting: bool = False  # What made it `unreachable` cannot pass: a bad certificate or a wrong password, say.
    reply: str = field(default="", repr=False)  # What came with a success. Only a trial keeps it, as its `detail`.


Send: TypeAlias = Callable[[float], Awaitable[Report]]


class Sender(ABC, Generic[S]):
    """Sends one kind of action to one system."""

    spec: ClassVar[type[ActionSpec]]
    concurrency: ClassVar[int] = 128  # Unless the system's `act` sets its own.

    def __init__(self, access: Access) -> None:
        self.access = access

    @abstractmethod
    def prepare(self, action: S, bindings: Bindings, bundle: Bundle) -> AbstractAsyncContextManager[Send]:
        """Do all that cannot save, before the claim. Raising `Refusal` here halts the step before effect,
        and `Transient` lets a step with `patience` wait.

        The function that it yields is called at most once, with the seconds that it has. It must
        never retry, and may report `unreachable` only if nothing left the machine.
        """

    async def aclose(self) -> None:
        """Let go of connections."""


def sender_for(kind: str) -> type[Sender[Any]]:
    found: type[Sender[Any]] = implementation(ACTIONS_GROUP, SENDERS, kind)
    return found
