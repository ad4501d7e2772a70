"""The site has the last word: what it accepts, and its own copy of each bundle."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from handfast.contracts.encoding import sha256
from handfast.contracts.flow.capability import ExecuteAction, FlowAction
from handfast.contracts.policy import Terms, check_rank
from handfast.contracts.process.plan import Plan, PlannedStep, bundle_changed
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Requested
from handfast.events.log.signing import Event
from handfast.events.run.ledger import Applied
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.site.bundles import Bundle
from handfast.services.site.config import Config, Settings
from handfast.services.site.kept_bundles import KeptBundles

TRIES_FOLDER = "tries"  # Below `data_dir`.


def check_accepted(settings: Settings, plan: Plan, terms: Terms) -> None:
    """Refuse a run that this site's `deploy.yaml` does not allow, whatever its submitter's says."""
    if settings.production and plan.parent.kind != "process":
        cause = f"A production site runs only admitted processes, and this is a {plan.parent.kind}."
        raise Refusal("site.not_admitted", cause, "Run it against a staging site.")
    if plan.parent.kind == "trial":
        return
    if settings.parents is not None and plan.parent_digest not in settings.parents:
        cause = f"The site serves only the parents that it lists, and {plan.parent_digest} is not one."
        raise Refusal("site.parent_not_pinned", cause, "Add that digest to `parents` in its deploy.yaml.")
    terms.check_at_least(settings.least_terms)


def check_reached(config: Config, step: PlannedStep) -> None:
    """Refuse a step whose system this `deploy.yaml` does not say how to act on and read."""
    if not step.is_capability:
        return
    system = step.interface.system
    bundle = Bundle.read(Path(step.bundle_path)) if step.bundle_path else None
    if bundle and bundle.flow and system not in config.settings.systems:
        cause = f"{config.path} does not say which system the Flow bundle {bundle.folder} runs on."
        raise Refusal("site.not_configured", cause, f"List it under a system's `bundles`, or name a system {system}.")
    bundle = bundle and _placed(config.settings, bundle, step)
    config.check_reaches(system, bundle.capability if bundle else None)
    if bundle and bundle.flow:
        bundle.flow.check_readable()


def system_for(settings: Settings, bundle: Bundle, name: str) -> str:
    """A capability names its system. A Flow bundle's is the one that lists it, or else the one called `name`."""
    if bundle.flow is None:
        return bundle.capability.system
    listing = [
        system for system, sides in settings.systems.items() if any(_holds(path, bundle) for path in sides.bundles)
    ]
    if len(listing) > 1 and name not in listing:
        cause = f"The Flow bundle of {name} is listed under several systems: {', '.join(listing)}."
        raise Refusal("site.not_configured", cause, "List it under one, or give the child its system's name.")
    return listing[0] if len(listing) == 1 else name


def _holds(folder: Path, bundle: Bundle) -> bool:
    try:
        return Bundle.read(folder).digest == bundle.digest
    except Refusal:
        return False


def _placed(settings: Settings, bundle: Bundle, step: PlannedStep, attempt: str = "") -> Bundle:
    """A Flow bundle with this site's way of running it, and this site's read."""
    if bundle.flow is None:
        return bundle
    system, action = settings.systems[step.interface.system], FlowAction()
    if system.act and system.act.execute:
        if step.admission is None:
            cause = f"The system {step.interface.system} runs Flow bundles through Execute, which needs an admission."
            raise Refusal("site.not_admitted", cause, "Run or qualify the bundle on a system that has `act.flow`.")
        action = ExecuteAction(
            admission_id=step.admission.payload.admission_id,
            workflow_version_id=step.admission.payload.workflow_version_id,
            # Not the step key: a continuation must start a new execution, not be handed the old one's result.
            idempotency_key=f"handfast-{sha256(attempt.encode())}",
        )
    return bundle.on(step.interface.system, action, system.read.records if system.read else None)


class Site:
    def __init__(self, settings: Settings, read: Callable[[Path], Bundle] = Bundle.read) -> None:
        self._settings = settings
        self._read = read
        self._seen: dict[str, Bundle] = {}
        self._kept = KeptBundles(settings.data_dir) if settings.keep_bundles else None

    def keep_bundles(self, systems: Iterable[str], runs: Iterable[Run]) -> Callable[[Applied], None]:
        """Keep what these systems' folders hold now. Returns a listener, which does so for each run that begins.

        A step's turn may come days after its request, and after a new version.
        """
        served = set(systems) if self._kept else set()
        for system in served:
            with suppress(Refusal):
                self._keep(self._settings.systems[system].bundles)
        for run in runs:
            self._keep(self._folders_of_admitted(run, served))

        def on_applied(applied: Applied) -> None:
            if isinstance(applied.result, Event) and isinstance(applied.result.body, Requested):
                self._keep(folder for run in applied.runs for folder in self._folders_of_admitted(run, served))

        return on_applied

    def bundle_to_start(self, run: Run, step: Step) -> Bundle:
        """The step's bundle, hashed just now, if the site accepts the step."""
        terms = run.request.body.terms
        check_accepted(self._settings, run.plan, terms)
        bundle = self._placed_here(self._find(run, step), run, step)
        if bundle.capability.interface != step.interface:
            cause = f"The plan describes step {step.name} otherwise than its bundle does."
            raise Refusal("bundle.misdescribed", cause, "Run the same Handfast version everywhere.")
        check_rank(step.interface.rank, terms.policy)
        return bundle

    def patience(self, run: Run, step: Step) -> float:
        """Seconds. A trial must show what its case does, and a run of version 1 has no way to say that it waits."""
        may_wait = run.version > 1 and run.plan.parent.kind != "trial"
        return self._settings.patience_for(step.interface.system) if may_wait else 0

    def bundle_to_check(self, run: Run, step: Step) -> Bundle:
        """The bundle that a started step ran, even if its folder has been edited since."""
        bundle = self._seen.get(run.plan.steps[step.child].bundle_digest) or self._find(run, step)
        return self._placed_here(bundle, run, step)

    def _placed_here(self, bundle: Bundle, run: Run, step: Step) -> Bundle:
        return _placed(self._settings, bundle, run.plan.steps[step.child], f"{run.id}/{step.name}")

    def _keep(self, folders: Iterable[Path]) -> None:
        for folder in dict.fromkeys(folders):
            with suppress(Refusal):  # The step that needs it says so.
                if self._kept:
                    self._kept.keep(self._read(folder))

    def _folders_of_admitted(self, run: Run, systems: Container[str]) -> Iterator[Path]:
        for planned in run.plan.steps.values():
            if planned.admission and planned.interface.system in systems:
                with suppress(Refusal):
                    yield from self._folders(run, planned)

    def _folders(self, run: Run, planned: PlannedStep) -> list[Path]:
        folders = list(self._settings.systems[planned.interface.system].bundles)
        if planned.bundle_path is None:
            return folders
        own = Path(planned.bundle_path)
        # `learn` puts its stand-in in the site's own folder.
        tries = self._settings.data_dir / TRIES_FOLDER
        if run.plan.parent.kind == "trial" and own.resolve().is_relative_to(tries.resolve()):
            return [own.resolve()]
        return folders if folders or self._settings.production else [own]

    def _find(self, run: Run, step: Step) -> Bundle:
        planned = run.plan.steps[step.child]
        folders = self._folders(run, planned)
        if not folders:
            cause = f"The site has no bundles for the system {step.interface.system}."
            raise Refusal("bundle.not_found", cause, "List them under that system's `bundles` in deploy.yaml.")
        known = self._seen.get(planned.bundle_digest)
        unreadable, replaced = None, []
        for folder in sorted(folders, key=lambda folder: known is None or folder != known.folder):
            try:
                bundle = self._read(folder)
            except Refusal as refusal:
                unreadable = refusal
                continue
            if bundle.digest == planned.bundle_digest:
                self._seen[bundle.digest] = bundle
                return bundle
            replaced.append(folder)
        # Only a new version leaves the old one in service. A folder that is gone, or unlisted, has been withdrawn.
        for folder in replaced:
            if self._kept and planned.admission and (kept := self._kept.find(folder, planned.bundle_digest)):
                self._seen[kept.digest] = kept
                return kept
        raise unreadable or bundle_changed(step.name)
