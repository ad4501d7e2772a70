"""How strong a read-back must be, and when a person is asked."""

from typing import Literal, TypeAlias

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal

Policy: TypeAlias = Literal["standard", "regulated"]
ApprovalMode: TypeAlias = Literal["not_gated", "problems_only", "each_item"]
ReadBack: TypeAlias = Literal["independent_readback", "screen_readback", "unchecked"]

WEAKEST_RANK: dict[Policy, int] = {"standard": 2, "regulated": 1}
APPROVAL_STRENGTH: dict[ApprovalMode, int] = {"not_gated": 0, "problems_only": 1, "each_item": 2}


class Terms(Model):
    """What a run is held to. The submitter states them, and each site may refuse them as too weak."""

    policy: Policy = "standard"
    approval_mode: ApprovalMode = "each_item"
    gated: bool = True  # Whether each save waits for a person.
    separate_approver: bool = False

    def raised_to(self, least: "Terms") -> "Terms":
        return Terms(
            policy=min(self.policy, least.policy, key=WEAKEST_RANK.__getitem__),
            approval_mode=max(self.approval_mode, least.approval_mode, key=APPROVAL_STRENGTH.__getitem__),
            gated=self.gated or least.gated,
            separate_approver=self.separate_approver or least.separate_approver,
        )

    def check_at_least(self, least: "Terms") -> None:
        if WEAKEST_RANK[self.policy] > WEAKEST_RANK[least.policy]:
            cause = f"The site requires the {least.policy} policy, and the run has {self.policy}."
            raise Refusal("site.policy_too_weak", cause, f"Run with `policy: {least.policy}`.")
        weaker = APPROVAL_STRENGTH[self.approval_mode] < APPROVAL_STRENGTH[least.approval_mode]
        if weaker or self.gated < least.gated:
            cause = f"The site requires the approval mode {least.approval_mode}, and the run asks for less."
            raise Refusal("site.approval_too_weak", cause, "Run with `--approval-mode each_item`.")
        if self.separate_approver < least.separate_approver:
            cause = "The site requires that the approver is not the submitter, and the run does not."
            raise Refusal("site.approval_too_weak", cause, "Run with `separate_approver: true`.")


def read_back(rank: int | None) -> ReadBack:
    return "unchecked" if rank is None else "independent_readback" if rank == 1 else "screen_readback"


def check_rank(rank: int | None, policy: Policy) -> None:
    if rank is None:
        cause = "The capability declares no effect, so nothing could confirm its save."
        raise Refusal("policy.unchecked", cause, "Add `reads` and `effects` to it.")
    if rank > WEAKEST_RANK[policy]:
        cause = f"The capability reads back from a screen (rank {rank}), too weak for the {policy} policy."
        raise Refusal("policy.read_too_weak", cause, "Read from the system of record: its database or API.")
