"""`replay --report`."""

import subprocess
import tracemalloc
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta
from html.parser import HTMLParser

import pytest

from handfast import api
from handfast.contracts.policy import Terms
from handfast.contracts.trust import Role, TrustedKey
from handfast.demo import apps
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.audit.replay import Audit
from handfast.events.log.bodies import Resolved, Shared, Stopped
from handfast.events.views import attention
from handfast.operations.audit.report import write_report
from handfast.operations.audit.tally import Period, Tally
from tests.support.deployment import HANDFAST
from tests.support.exports import export_of
from tests.support.history import History, key, referral, trust
from tests.support.names import DISGUISED, NAMES


class Report(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tables, self._cell = path.read_text(), {}, []
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        if tag in ("h2", "td"):
            self._cell = []
        elif tag == "tr":
            self._table.append([])

    def handle_data(self, data):
        self._cell.append(data)

    def handle_endtag(self, tag):
        text = " ".join(" ".join(self._cell).split())
        if tag == "h2":
            self._table = self.tables[text] = []
        elif tag == "td":
            self._table[-1].append(text)

    def rows(self, heading, *columns):
        return [[row[column] for column in columns] if columns else row for row in self.tables[heading][1:]]


async def report_of(desk, log, lines=None, **period):
    audit = await desk.replay(log, lines, report=desk.folder / "report.html", **period)
    assert audit.holds == (lines is None), audit.findings
    return Report(desk.folder / "report.html")


def stop(log):
    log.withhold("intake")
    log.receipt()


def finish(log):
    log.save("intake")
    log.save("posting")
    log.receipt()


async def test_it_holds_the_work_its_stops_admissions_decisions_and_doubts(story, desk):
    report = await report_of(desk, story)
    assert "The log verifies." in report.source
    assert dict(report.rows("How the work stands", 1, 2)) == dict.fromkeys(
        ["Done and checked", "Declined or cancelled", "Settled, and not yet resumed", "Check the record", "Under way"],
        "1",
    )
    assert ["approval.declined", "1", "A cause.", story.ids["declined"]] in report.rows("Stop causes")
    assert report.rows("Open reconciliations", 0, 2, 3) == [[story.ids["in doubt"], "posting", "billing"]]
    assert ["posting on billing", "2", f"at entry {len(story.entries)}"] in report.rows("Admissions used", 1, 2, 5)
    assert report.rows("Every decision", 2, 3, 6) == [
        ["person", "declined", story.ids["declined"]],
        ["person", "settled as saved", story.ids["settled"]],
        ["operator", f"revoked an admission {story.run.plan.steps['posting'].admission_id}", ""],
    ]
    assert not any(word in report.source for word in ("src=", "href=", "<script"))


async def test_a_chain_counts_once_as_it_stands_now_and_a_period_limits_what_is_counted(desk):
    log = History(trust(noor=TrustedKey.of(key("noor"), Role.PERSON, "Noor")), version=2)
    log.request()
    stop(log)
    log.now += timedelta(hours=11, minutes=59)  # The last minute of the first day.
    log.continue_run()
    log.record(None, Stopped())
    stop(log)
    log.now += timedelta(minutes=1)
    log.continue_run(inputs={"mrn": log.value("mrn", "another")}, corrected=("mrn",))
    finish(log)
    log.request(log.run.plan)
    stop(log)
    log.record(None, Shared(key_id=key("noor").id, holder="Someone else", secret=""), mark="1")
    log.record("intake", Resolved(finding="handled_outside"), mark="1")
    done, closed = ["Done and checked", "1", "1"], ["Dealt with outside Handfast", "1", "0"]
    first_day = [f"resumed run {log.entries[1].subject.split('.')[3]}", "cancelled"]
    second_day = ["corrected and resumed mrn", "shared a run with Noor", "settled as handled outside"]

    for period, work, decisions in [
        ({}, [closed, done], first_day + second_day),
        ({"until": date(2026, 9, 1)}, [done], first_day),
        ({"since": date(2026, 9, 2), "until": date(2026, 9, 2)}, [closed], second_day),
    ]:
        report = await report_of(desk, log, **period)
        assert report.rows("How the work stands", 1, 2, 3) == work
        assert report.rows("Every decision", 3) == [[decision] for decision in decisions]


async def test_work_that_a_restore_stopped_is_counted_as_that_left_it(desk):
    log = History(version=2)
    log.enrol()
    log.request(terms=Terms())
    log.ask("intake")
    log.restore()
    log.cut_off()
    log.receipt()
    assert (await report_of(desk, log)).rows("How the work stands", 1) == [["Check the record"]]
    log.attest()
    assert (await report_of(desk, log)).rows("How the work stands", 1) == [["Stopped, and needs someone"]]


async def test_a_replaced_row_is_no_work_of_its_own_unless_it_saved_something(desk):
    log = History(trust(), version=2)
    log.request()
    stop(log)
    log.record("intake", Resolved(finding="handled_outside"), mark=attention.REPLACED)
    log.request(log.run.plan)
    log.save("intake")
    log.withhold("posting")
    log.receipt()
    log.record("posting", Resolved(finding="handled_outside"), mark=attention.REPLACED)
    report = await report_of(desk, log)
    assert report.rows("How the work stands", 1, 2) == [["Dealt with outside Handfast", "1"]]
    assert "Pieces of work: 1." in report.source and "took their place: 1." in report.source
    assert report.rows("Every decision", 3) == [["replaced by a corrected row"], ["settled as handled outside"]]


@pytest.mark.no_settling
async def test_trials_are_counted_apart(clinic):
    await clinic.run()
    async with clinic.connect() as session:
        qualified = await api.qualify(
            session, clinic.folder / "intake", clinic.folder / "cases/intake.yaml", clinic.folder / "new.json"
        )
        clinic.emr.behaviour = apps.lies
        await api.try_save(session, clinic.folder / "intake", {"mrn": "00123", "referral_no": "R-lost", "reason": "x"})
    await clinic.export(report=clinic.folder / "report.html")
    report = Report(clinic.folder / "report.html")
    assert report.rows("How the work stands", 1, 2) == [["Done and checked", "1"]]
    assert sum(int(count) for [count] in report.rows("Qualification trials", 2)) == len(qualified.trials) + 1
    assert ["Not confirmed", "1"] in report.rows("Qualification trials", 1, 2)
    assert report.rows("Stop causes") == []


def test_no_decision_is_cut_off_and_they_are_not_kept_in_memory(tmp_path):
    log = History()
    log.request()
    cancel, path = log.record(None, Stopped()), tmp_path / "report.html"

    def peak(count):
        with closing(FoldedLog(log.trust)) as folded, closing(Tally(folded, Period())) as tally:
            for entry in log.entries:
                folded.apply(entry)
            tracemalloc.start()
            try:
                for seq in range(count):
                    tally.count(replace(cancel, seq=seq))
                write_report(path, Audit(), tally, folded.ledger, [])
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    few, many = peak(10), peak(8000)
    assert path.read_text().count(log.run.id) == 8000
    assert many - few < path.stat().st_size / 10


async def test_it_shows_findings_and_names_read_as_typed_and_stay_text(desk):
    names = [*NAMES, *DISGUISED, "<script>alert(1)</script>"]
    log = History(trust(**{name: TrustedKey.of(key(name), Role.PERSON, name) for name in names}))
    for name in names:
        log.request(referral(name=name))
        log.record(None, Stopped(), by=name)
    report = await report_of(desk, log, export_of(log)[:-1])
    assert report.rows("Every decision", 2, 4) == [[DISGUISED.get(name, name)] * 2 for name in names]
    assert ("<script" in report.source, report.rows("Findings", 3)) == (False, [["export.incomplete"]])


@pytest.mark.parametrize("options", [{}, {"report": "report.html", "until": date(2026, 8, 31)}])
async def test_a_period_needs_a_report_and_must_not_end_before_it_begins(story, desk, options):
    with pytest.raises(api.Refusal, match="period"):
        await desk.replay(story, since=date(2026, 9, 1), **options)


async def test_the_command_takes_a_period(story, desk):
    await desk.replay(story)
    period = ["--report=later.html", "--since=2026-09-02", "--until=2026-09-30"]
    subprocess.run([*HANDFAST, "replay", "log.jsonl", "--trust=trust.json", *period], cwd=desk.folder, check=True)
    report = Report(desk.folder / "later.html")
    assert "from 2026-09-02 through 2026-09-30" in report.source
    assert (report.rows("How the work stands"), len(report.rows("Open reconciliations"))) == ([], 1)
