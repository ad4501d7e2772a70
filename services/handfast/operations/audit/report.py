"""An audit as one HTML file, which loads nothing and runs nothing."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from handfast.contracts.outcomes import IN_WORDS
from handfast.events.audit.replay import Audit
from handfast.events.log.signing import spell_time
from handfast.events.run.ledger import Ledger
from handfast.operations.audit.tally import Tally


def render_report(audit: Audit, tally: Tally, ledger: Ledger, paths: Sequence[Path]) -> str:
    from jinja2 import Environment, StrictUndefined  # Slow to import, and most commands never need it.

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["time"] = lambda moment: spell_time(moment)[:19].replace("T", " ")
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        audit=audit,
        tally=tally,
        files=[path.name.encode(errors="replace").decode() for path in paths],
        chain=ledger.chain,
        withdrawn=ledger.withdrawn,
        development_keys=ledger.trust.development_keys,
        in_doubt=[(run, step) for run in ledger.live_runs for step in run.steps.values() if step.unresolved],
        words=IN_WORDS,
    )
