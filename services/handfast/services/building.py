"""Makes the parts of each service. A process that starts none never imports this, nor what they need."""

from functools import partial

from handfast.contracts.trust import Role
from handfast.services.admission.service import AdmissionService
from handfast.services.executor.service import Executor
from handfast.services.lookout.lookout import Lookout
from handfast.services.receipt.service import ReceiptService
from handfast.services.runtime.journal import Journal
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import Service
from handfast.services.sandbox.steps import Checkers, Transforms
from handfast.services.site.acceptance import Site
from handfast.services.site.config import Config, ServiceName
from handfast.services.verifier.reads import Reads
from handfast.services.verifier.service import Verifier


def build(name: ServiceName, config: Config, node: Node, lookout: Lookout) -> list[Service]:
    settings = config.settings
    node.signer(Role(name))
    if name == "admission":
        return [AdmissionService(node, settings)]
    if name == "receipt":
        return [ReceiptService(node, settings, lookout.open_runs)]
    systems = config.access("read" if name == "verifier" else "act")
    for system in systems:
        node.signer(Role(name), system)
    site = Site(settings)
    node.follower.listeners.append(site.keep_bundles(systems, node.ledger.live_runs))
    node.follower.listeners.append(partial(node.fetch_keys_ahead, systems))
    if name == "verifier":
        checkers = Checkers(node, settings, Journal(settings.data_dir / "checks.db"))
        reads = Reads(systems, patient=set(filter(settings.patience_for, systems)))
        lookout.calls.append(reads.calls)
        return [Verifier(node, site, reads), checkers]
    journal = partial(Journal, settings.data_dir / "claims.db")
    executor = Executor(node, site, systems, journal())
    lookout.calls.append(executor.calls)
    return [executor, Transforms(node, settings, journal())]
