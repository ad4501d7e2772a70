import pytest

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.run.sealing import Opened, RunKeys, Secret
from tests.support.history import key, referral, trust


def test_equal_values_get_unrelated_tags_and_short_ones_equal_lengths():
    secret = Secret.generate()
    yes, again, no = (secret.seal(Opened.new("answer", "text", text)) for text in ("yes", "yes", "no"))
    assert yes.tag != again.tag
    assert len(yes.box) == len(no.box)


def test_a_box_that_holds_another_value_than_its_tag_says_is_refused():
    secret = Secret.generate()
    right, wrong = (secret.seal(Opened.new("mrn", "text", text)) for text in ("00123", "123"))
    with pytest.raises(Refusal, match="unreadable"):
        secret.open(right.model_copy(update={"box": wrong.box}))


def test_a_site_gets_the_keys_of_its_own_steps_and_no_others():
    holders = trust(site=TrustedKey.of(key("site"), Role.EXECUTOR, "billing", systems=["billing"])).keys
    secret = Secret.generate()
    keys = RunKeys.seal(secret, referral(), holders)
    assert keys.open([key("site")], "posting").key == secret.for_step("posting").key
    for holder, step in [("site", "intake"), ("site", None), ("receipt", None), ("submitter", None)]:
        with pytest.raises(Refusal, match="not_sealed_to_us"):
            keys.open([key(holder)], step)
