"""The subjects that each login may use. Signatures decide what counts; rights keep junk and accidents out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from handfast.contracts.trust import Role
from handfast.events.log.bodies import BODIES
from handfast.events.log.slots import NONE, STEP_SLOTS
from handfast.services.nats.bus import CHECKPOINT_SUBJECT, SERVERS_SUBJECT, inbox_of
from handfast.services.nats.jetstream import BLOBS_BUCKET, BLOBS_STREAM, KEYS_STREAM, LOG_STREAM
from handfast.services.nats.monitor_rights import NOTICE_SUBJECTS, NOTICES_STREAM, monitor_permissions
from handfast.services.nats.presence import PRESENCE_SUBJECTS, ROLL_CALL_SUBJECT, presence_subject

API = "$JS.API"

_READING = (
    *(
        f"{API}.STREAM.{verb}.{name}"
        for verb in ("INFO", "MSG.GET")
        for name in (LOG_STREAM, KEYS_STREAM, BLOBS_STREAM)
    ),
    f"{API}.CONSUMER.CREATE.{LOG_STREAM}",
    f"{API}.CONSUMER.MSG.NEXT.{LOG_STREAM}.*",
    "$JS.ACK.>",  # In either form: see `monitor_rights`.
    "$JS.FC.>",
    SERVERS_SUBJECT,
)
_PUT_KEYS = "hfkeys.*.*"
_PUT_BLOBS = f"$O.{BLOBS_BUCKET}.>"
_ERASING = (f"{API}.STREAM.MSG.DELETE.{KEYS_STREAM}", f"{API}.STREAM.PURGE.{BLOBS_STREAM}", _PUT_BLOBS)
_ARCHIVING = (*_ERASING, *(f"{API}.STREAM.PURGE.{name}" for name in (LOG_STREAM, KEYS_STREAM)))
_WATCHING = monitor_permissions()["publish"]["allow"]

_PUBLISHING = {
    Role.SUBMITTER: (_PUT_KEYS, _PUT_BLOBS),
    Role.PERSON: (_PUT_KEYS, _PUT_BLOBS, CHECKPOINT_SUBJECT, *_WATCHING),
    Role.EXECUTOR: (_PUT_BLOBS,),
    Role.VERIFIER: (_PUT_BLOBS,),
    Role.RECEIPT: (
        NOTICE_SUBJECTS,
        f"{API}.STREAM.INFO.{NOTICES_STREAM}",
        f"{API}.STREAM.MSG.GET.{NOTICES_STREAM}",
    ),
    # It makes, backs up and restores the streams, and erases run keys.
    Role.OPERATOR: (f"{API}.>", "$JS.SNAPSHOT.>", _PUT_BLOBS, CHECKPOINT_SUBJECT),
}
_SUBSCRIBING = {
    Role.ADMISSION: (ROLL_CALL_SUBJECT,),
    Role.EXECUTOR: (ROLL_CALL_SUBJECT,),
    Role.VERIFIER: (ROLL_CALL_SUBJECT,),
    Role.RECEIPT: (CHECKPOINT_SUBJECT, ROLL_CALL_SUBJECT, PRESENCE_SUBJECTS),
    Role.PERSON: (NOTICE_SUBJECTS,),
    Role.OPERATOR: (NOTICE_SUBJECTS,),
}


@dataclass(frozen=True)
class User:
    """A login. With no roles it can only follow the log, and ask which services are running."""

    name: str
    roles: tuple[Role, ...] = ()
    systems: tuple[str, ...] = ("*",)
    erases: bool = False
    archives: bool = False

    @property
    def inbox(self) -> str:
        return f"{inbox_of(self.name)}.>"

    @property
    def publishes(self) -> list[str]:
        extras = (subject for role in self.roles for subject in _PUBLISHING.get(role, ()))
        freeing = _ARCHIVING if self.archives else _ERASING if self.erases else ()
        return distinct([*_READING, *self.slots(), *self._presence(), *extras, *freeing])

    @property
    def subscribes(self) -> list[str]:
        extras = (subject for role in self.roles for subject in _SUBSCRIBING.get(role, ()))
        return [self.inbox, *extras, *([PRESENCE_SUBJECTS] if self._calls_roll else self._presence())]

    @property
    def _calls_roll(self) -> bool:
        return not self.roles or Role.PERSON in self.roles or Role.OPERATOR in self.roles

    def _presence(self) -> Iterator[str]:
        if self._calls_roll:
            yield ROLL_CALL_SUBJECT
        for role in self.roles:
            if role in (Role.EXECUTOR, Role.VERIFIER):
                yield from (presence_subject(role, system) for system in self.systems)
            elif role in (Role.ADMISSION, Role.RECEIPT):
                yield presence_subject(role, NONE)

    def slots(self) -> Iterator[str]:
        for slot, body in BODIES.items():
            if set(self.roles) & set(body.writers()):
                for system in self.systems if slot in STEP_SLOTS else (NONE,):
                    yield f"hf.{system}.{slot}.*.*"


def distinct(subjects: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(subjects))
