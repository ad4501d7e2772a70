import sqlite3

from tests.support.commands import FRESH
from tests.support.deployment import Deployment


def rows(database, query):
    with sqlite3.connect(database) as db:
        return db.execute(query).fetchall()


def test_the_demo_tells_five_runs_and_leaves_a_folder_that_runs(deployment):
    deployment.env[FRESH] = "1"
    printed = deployment.cli("demo").stdout
    folder = deployment.folder / "handfast-demo"

    endings = [line.split("(")[1].split(")")[0] for line in printed.splitlines() if "Signed receipt" in line]
    assert endings == ["VERIFIED", "RECONCILIATION_REQUIRED", "VERIFIED", "HALTED", "VERIFIED"]
    assert "finds the record" in printed and "Skipped." in printed
    assert rows(folder / "billing.db", "select count(*) from accounts where patient_id = 'P-7001'") == [(1,)]
    assert "It verifies" in printed
    charges = "select patient_id, reference from charges where reference like 'R-%'"
    assert rows(folder / "billing.db", charges) == [("P-7001", "R-1001"), ("P-7003", "R-1003")]

    apps_command, run_command = (line.split()[1:] for line in printed.splitlines()[-2:])
    with Deployment(folder) as left:
        left.until_ready(left.start(*apps_command[:-1]))
        left.cli(*run_command)
    assert rows(folder / "billing.db", charges)[-1] == ("P-7001", "R-2001")
