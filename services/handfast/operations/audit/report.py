"""An audit as one HTML file, which loads nothing and runs nothing."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from handfast.contracts.encoding import as_text
from handfast.contracts.process.labels import step_label_or_name
from handfast.events.audit.replay import Audit
from handfast.events.log.signing import spell_time
from handfast.events.run.ledger import Ledger
from handfast.operations.audit.tally import Tally
from handfast.services.site.files import replacing


def write_report(out: Path, audit: Audit, tally: Tally, ledger: Ledger, paths: Sequence[Path]) -> None:
    """It is written piece by piece, since it lists every decision."""
    from jinja2 import Environment, StrictUndefined  # Slow to import, and most commands never need it.

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_spelled_out
    )
    environment.filters["time"] = lambda moment: spell_time(moment)[:19].replace("T", " ")
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    tally.finish()
    pieces = template.generate(
        audit=audit,
        tally=tally,
        files=[path.name for path in paths],
        chain=ledger.chain,
        withdrawn=ledger.withdrawn,
        development_keys=ledger.trust.development_keys,
        in_doubt=[(run, step) for run in ledger.live_runs for step in run.steps.values() if step.unresolved],
        step_label=step_label_or_name,
    )
    with replacing(out) as file:
        file.writelines(piece.encode() for piece in pieces)


def _spelled_out(value: object) -> object:
    """Markup, which is a kind of text too, is the template's own."""
    return as_text(value) if type(value) is str else value
