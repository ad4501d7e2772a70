"""A restore by hand, and a save that no read of the record can tell from a second one."""

import shutil

from handfast import api
from handfast.services.nats.jetstream import LOG_STREAM
from tests.support.faults import jetstream

BALANCE = """
effects:
  balance: {read: account, change: updated, match: {patient_id: "{patient_id}"}, add: {owed: "{amount}"}}
"""


def back_up(clinic):
    shutil.copytree(clinic.data_dir / "nats/jetstream", clinic.folder / "backup")


def restore(clinic):
    shutil.rmtree(clinic.data_dir / "nats/jetstream")
    shutil.copytree(clinic.folder / "backup", clinic.data_dir / "nats/jetstream")


def forget(clinic, name):
    """Switch a defence off, by losing its file."""
    files = list(clinic.data_dir.glob(f"{name}.*"))
    assert files
    for file in files:
        file.unlink()


def charge_by_balance(clinic):
    """A charge then only moves `owed`, so a fresh baseline takes an earlier one in without a trace."""
    clinic.billing.sql("alter table accounts add column owed integer not null default 0")
    clinic.billing.sql(
        """create trigger post after insert on charges begin
           update accounts set owed = owed + new.amount where patient_id = new.patient_id; delete from charges; end"""
    )
    path = clinic.folder / "posting/capability.yaml"
    path.write_text(path.read_text().partition("\neffects:")[0] + BALANCE)
    clinic.readmit("posting")


def owed(clinic):
    return clinic.billing.sql("select sum(owed) as total from accounts")[0]["total"]


async def waiting_to_charge(clinic, **changes) -> str:
    """A run whose referral is saved, and whose charge of 70 waits for approval."""
    run_id = (await clinic.run(approval_mode="each_item", amount="70", **changes)).run_id
    assert (await approved(clinic, run_id, "intake")).waiting_for_person
    return run_id


async def approved(clinic, run_id, step) -> api.RunStatus:
    async with clinic.connect() as session:
        await api.approve(session, run_id, step)
        return await api.wait(session, run_id)


async def entries(clinic) -> int:
    async with jetstream(clinic) as js:
        return (await js.stream_info(LOG_STREAM)).state.last_seq
