"""The names by which a `sql` action lists errors under `refused` and `busy`. Each must mean a rollback."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

# PostgreSQL's condition names. Two characters stand for a whole class.
CONDITIONS = {
    "cardinality_violation": "21",
    "data_exception": "22",
    "string_data_right_truncation": "22001",
    "numeric_value_out_of_range": "22003",
    "invalid_datetime_format": "22007",
    "datetime_field_overflow": "22008",
    "division_by_zero": "22012",
    "character_not_in_repertoire": "22021",
    "invalid_parameter_value": "22023",
    "invalid_json_text": "22032",
    "invalid_text_representation": "22P02",
    "integrity_constraint_violation": "23",
    "restrict_violation": "23001",
    "not_null_violation": "23502",
    "foreign_key_violation": "23503",
    "unique_violation": "23505",
    "check_violation": "23514",
    "exclusion_violation": "23P01",
    "read_only_sql_transaction": "25006",
    "triggered_data_change_violation": "27",
    "transaction_rollback": "40",
    "serialization_failure": "40001",
    "transaction_integrity_constraint_violation": "40002",
    "deadlock_detected": "40P01",
    "insufficient_privilege": "42501",
    "with_check_option_violation": "44",
    "insufficient_resources": "53",
    "disk_full": "53100",
    "out_of_memory": "53200",
    "too_many_connections": "53300",
    "program_limit_exceeded": "54",
    "object_in_use": "55006",
    "lock_not_available": "55P03",
    "query_canceled": "57014",
    "plpgsql_error": "P0",
    "raise_exception": "P0001",
    "no_data_found": "P0002",
    "too_many_rows": "P0003",
    "assert_failure": "P0004",
}
_BY_LETTERS = {name.replace("_", ""): code for name, code in CONDITIONS.items()}  # psycopg writes `UniqueViolation`.
_CLASSES = ("DataError", "IntegrityError", "NotSupportedError", "ProgrammingError")
_SQLITE = re.compile(
    r"SQLITE_(BUSY(_(RECOVERY|SNAPSHOT|TIMEOUT))?|LOCKED(_SHAREDCACHE)?|FULL|INTERRUPT|MISMATCH|READONLY|TOOBIG"
    r"|CONSTRAINT(_(CHECK|DATATYPE|FOREIGNKEY|FUNCTION|NOTNULL|PRIMARYKEY|ROWID|TRIGGER|UNIQUE|VTAB))?)"
)

# Success, a warning, a link or a session that failed, a fault in the server, an unknown outcome, and "any error".
_NO_ROLLBACK_STATES = re.compile(r"(00|01|02|08|28|57(?!014)|58|F0|HY|XX).*|40003")
# MySQL's for the same, and for a commit or a rollback that failed. Those from 2000 to 2999 are the client's own.
_NO_ROLLBACK_NUMBERS = {1040, 1045, 1053, 1105, *range(1152, 1162), 1180, 1181, 1184, 1196, 1927, 4031}
_NO_ROLLBACK_WORDS = re.compile(
    r"(database|interface|internal|operational)?error|.*(connection|shutdown|unknown|ioerr|corrupt).*"
)
_EXAMPLES = "a SQLSTATE or its class, as in 23505 or 23, or unique_violation, 1062, SQLITE_CONSTRAINT or IntegrityError"


@dataclass(frozen=True)
class SqlError:
    """What a database said of an error, in each of the ways in which it can be named."""

    classes: tuple[str, ...]  # The driver's exception, and those that it derives from.
    sqlstate: str | None = None
    number: int | None = None  # MySQL's.
    sqlite_name: str | None = None

    @property
    def names(self) -> list[str]:
        """The most exact first. It has none if it leaves the outcome open."""
        state, sqlite = self.sqlstate or "", self.sqlite_name or ""
        # MySQL gives many plain errors a general SQLSTATE, so there the number decides.
        if _number_leaves_doubt(self.number) if self.number else _NO_ROLLBACK_STATES.fullmatch(state):
            return []
        names = [str(self.number or ""), state, state[:2], sqlite, "_".join(sqlite.split("_")[:2]), *self.classes]
        return [name for name in names if name]


def _number_leaves_doubt(number: int) -> bool:
    return number in _NO_ROLLBACK_NUMBERS or 2000 <= number <= 2999


def _error_name(given: object) -> str:
    """The spelling that `SqlError.names` uses."""
    written = str(given) if isinstance(given, str | int) and not isinstance(given, bool) else ""
    upper, letters = written.upper(), written.lower().replace("_", "")
    if letters in _BY_LETTERS:
        return _BY_LETTERS[letters]
    if written in _CLASSES or _SQLITE.fullmatch(upper):
        return written if written in _CLASSES else upper
    if re.fullmatch("[1-9][0-9]{3}", written):
        name, leaves_doubt = written, _number_leaves_doubt(int(written))
    elif re.fullmatch("[0-9A-Z]{2}([0-9A-Z]{3})?", written) and not _NO_ROLLBACK_WORDS.fullmatch(letters):
        name = written[:2] if written[2:] == "000" else written
        leaves_doubt = bool(_NO_ROLLBACK_STATES.fullmatch(name))
    elif _NO_ROLLBACK_WORDS.fullmatch(letters):
        name, leaves_doubt = written, True
    else:
        raise ValueError(f"it is not an error that is known to mean a rollback; write {_EXAMPLES}")
    if leaves_doubt:
        raise ValueError(f"{written} does not show that the database rolled back; name an error that does: {_EXAMPLES}")
    return name


ErrorName = Annotated[str, BeforeValidator(_error_name, json_schema_input_type=str | int)]
