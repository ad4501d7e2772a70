"""From one topology file to a folder for each host."""

from pathlib import Path

from handfast.contracts.encoding import Model
from handfast.operations.session import StrPath


class Layout(Model):
    written: tuple[Path, ...]  # The files that are new or changed, and so need copying to their hosts.
    unused_keys: dict[str, str]  # Trusted keys whose holders have left the topology, by id. Retire them.


def write_hosts(topology: StrPath, out: StrPath) -> Layout:
    """Write a folder in `out` for each hub node, site, person, submitter, gateway and monitor, and the operator.

    Run again on the same folder, it keeps every key and password, and changes only what must change.
    """
    from handfast.operations.deployment.topology.folders import Draft  # It is slow to import, and few commands need it.
    from handfast.operations.deployment.topology.model import Topology

    draft = Draft(Topology.load(Path(topology)), Path(out))
    return Layout(written=draft.write(), unused_keys=draft.unused_keys)
