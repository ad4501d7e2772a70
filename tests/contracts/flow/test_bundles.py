import json

import pytest

from handfast import api
from handfast.services.site.bundles import Bundle
from tests.support.flow import write_bundle


def test_digests_and_parameters_are_those_that_flow_gives(openadapt):
    expected = json.loads((openadapt / "bundle-digests.json").read_text())
    assert len(expected) == 8
    for path, theirs in expected.items():
        bundle = Bundle.read(openadapt / path)
        interface = bundle.capability.interface
        ours = {
            "content_digest": bundle.digest,
            "effect_bound_params": list(interface.facts),
            "params": list(interface.params),
        }
        assert ours == theirs, path


def rewrite(path, change):
    path.write_text(change(path.read_text()))


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda b: rewrite(b / "workflow.json", lambda text: text.replace("#save", "#delete")), "was edited"),
        (lambda b: rewrite(b / "workflow.json", lambda text: text.replace("10.0", "10")), "was edited"),
        (lambda b: rewrite(b / "workflow.json", lambda text: text.replace('"manifest"', '"m"')), "no manifest"),
        (lambda b: (b / "workflow.json").write_text("[]"), "no manifest"),
        (lambda b: (b / "templates/step_003.png").write_bytes(b"x"), "step_003.png' is missing or changed"),
        (lambda b: (b / "templates/step_003.png").unlink(), "step_003.png' is missing or changed"),
        (lambda b: (b / "workflow.json").rename(b / "workflow.json.enc"), "encrypted"),
    ],
)
def test_a_digest_that_cannot_be_recomputed_is_a_refusal_that_says_so(copy_of, damage, why):
    damage(bundle := copy_of("real/bundle"))
    with pytest.raises(api.Refusal) as caught:
        Bundle.read(bundle)
    assert caught.value.code == "bundle.unverifiable"
    assert "cannot be recomputed" in caught.value.cause and why in caught.value.cause


def test_only_the_files_that_the_digest_covers_are_kept_to_run(copy_of, openadapt):
    bundle = copy_of("real/bundle")
    (bundle / "templates/new.png").write_bytes(b"x")
    (bundle / "workflow.py").write_text("raise SystemExit")
    read = Bundle.read(bundle)
    assert read.digest == Bundle.read(openadapt / "real/bundle").digest
    assert not read.files.keys() & {"templates/new.png", "workflow.py", "sections.json"}


def test_an_effect_that_we_could_not_judge_in_full_is_refused_or_unchecked(tmp_path):
    effect = {"kind": "record_written", "match": {"ref": {"param": "a"}}}
    with pytest.raises(api.Refusal, match="no such field"):
        Bundle.read(write_bundle(tmp_path / "newer", ["a"], [effect | {"must_be_signed": True}]))
    placeholder = write_bundle(tmp_path / "draft", ["a"], [effect, effect | {"needs_operator_confirmation": True}])
    assert Bundle.read(placeholder).capability.interface.rank is None
