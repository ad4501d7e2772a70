import csv
import hashlib
import json
import os
from pathlib import Path

given = json.loads(Path(os.environ["OPENADAPT_PROCESS_INPUT"]).read_text())
claim = Path(given["verify_build_claim"]["local_path"]).read_bytes()
if list(csv.reader(claim.decode().splitlines())) != [[given["mrn"], given["amount"]]]:
    raise SystemExit("The claim is not for this patient and amount.")
digests = ["sha256:" + hashlib.sha256(claim).hexdigest()]
verdict = {"outcome": "verified", "oracle_tier": 2, "artifact_digests": digests}
Path(os.environ["OPENADAPT_PROCESS_OUTPUT"], "verification.json").write_text(json.dumps(verdict))
