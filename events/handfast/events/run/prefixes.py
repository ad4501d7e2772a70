"""A run's id may be given by any prefix that no other run has."""

import re
from collections.abc import Sequence

from handfast.contracts.refusal import Refusal

PREFIX = re.compile(r"[0-9a-f]{1,31}")
MAX_CANDIDATES = 10


def ambiguous(prefix: str, run_ids: Sequence[str]) -> Refusal:
    listed = "".join(f"\n  {run_id}" for run_id in sorted(run_ids)[:MAX_CANDIDATES])
    more = f"\n  and {len(run_ids) - MAX_CANDIDATES} more" if len(run_ids) > MAX_CANDIDATES else ""
    return Refusal("run.ambiguous", f"{len(run_ids)} runs begin with {prefix}:{listed}{more}", "Give more of the id.")
