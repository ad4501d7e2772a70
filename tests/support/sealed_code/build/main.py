import csv
import json
import os
from pathlib import Path

given = json.loads(Path(os.environ["OPENADAPT_PROCESS_INPUT"]).read_text())
with Path(os.environ["OPENADAPT_PROCESS_OUTPUT"], "claim.csv").open("w") as file:
    csv.writer(file, lineterminator="\n").writerow([given["mrn"], given["amount"]])
