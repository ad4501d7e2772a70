import json
import os
import re
import shutil
from zipfile import ZipFile

import pytest

from handfast.contracts.code.manifest import Manifest, dig
from handfast.contracts.code.recipe import Recipe, build_archive
from handfast.contracts.refusal import Refusal
from handfast.operations.authoring.code import seal
from tests.support.pages import DOCS
from tests.support.sealed import run

pytestmark = pytest.mark.usefixtures("temporary")


def written(sealed):
    return sealed.archive.read_bytes(), Manifest.model_validate_json(sealed.manifest.read_bytes())


def test_the_same_files_give_the_same_bytes(example):
    here = example.folder
    first = seal(here / "build", here / "first")
    copy = shutil.copytree(here / "build", here / "elsewhere")
    os.utime(copy / "main.py", (0, 0))
    (copy / "main.py").chmod(0o700)
    (copy / "code.yaml").write_bytes(b"\xef\xbb\xbf" + (copy / "code.yaml").read_bytes().replace(b"\n", b"\r\n"))
    for litter in (".env", ".git/HEAD", "__pycache__/main.pyc", "venv/pyvenv.cfg"):
        example.write(f"elsewhere/{litter}", "x")
    second = seal(copy, here / "second")
    assert second.archive.read_bytes() == first.archive.read_bytes()
    assert second.manifest.read_bytes() == first.manifest.read_bytes()
    example.write("elsewhere/main.py", "changed")
    assert written(seal(copy, here / "second"))[1].capability_version_id != written(first)[1].capability_version_id


def test_sealing_does_not_change_between_releases_or_machines():
    _, manifest = build_archive(Recipe(name="fixed"), {"main.py": b"import a\n", "a.py": b""}, default_python="3.11")
    assert dig(manifest) == "sha256:daca593f24bbed0767472bd862f1a7a735620020f7790215dfbd04de2536b601"


def test_the_defaults_are_safe_and_every_digest_is_what_the_manual_says(example):
    manual = (DOCS / "reference/evidence.md").read_text()
    sealed = seal(example.folder / "build", example.folder / "out")
    manifest = json.loads(sealed.manifest.read_text())
    effects = {"isolation_profile": "os_sandbox", "network_mode": "none", "writable_mounts": []}
    assert manifest["permissions"].items() >= (effects | {"allow_process_spawn": False, "secret_names": []}).items()
    assert {name: value for name, value in manifest.items() if name.endswith("_digest")} == {
        "source_archive_digest": dig(sealed.archive.read_bytes()),
        "lockfile_digest": dig(ZipFile(sealed.archive).read("requirements.lock")),
        "input_schema_digest": dig({"type": "object"}),
        "output_schema_digest": dig({"outputs": manifest["outputs"]}),
        "effect_contract_digest": dig(effects),
        "oracle_contract_digest": dig({name: manifest[name] for name in ("source_archive_digest", "entrypoint")}),
        "qualification_campaign_digest": dig(json.loads(re.search(r"```json(.*?)```", manual, re.DOTALL)[1])),
    }
    version, _, _ = map(manifest.pop, ("capability_version_id", "schema_version", "runtime_kind"))
    assert version == "version-" + dig(manifest)[7:39]


async def test_a_script_gets_its_arguments_and_can_import_the_modules_beside_it(example):
    example.write("app/code.yaml", "name: app\nentrypoint: [./src/start.py, --rate, 007]")
    example.write("app/src/fees/__init__.py", "FEE = 'é'")
    example.write("app/src/start.py", "import sys, fees; sys.exit(f'{__name__} {fees.FEE} {sys.argv[1:]}')")
    finished = await run(written(seal(example.folder / "app", example.folder / "out")))
    assert finished.detail == "__main__ é ['--rate', '007']\n"


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("", "name: this field is required"),
        ("name: a\nentrypoint: absent.py", "'absent.py' is not among"),
        ("name: a\nentrypoint: ../check/main.py", "is not among"),
        ("name: a\nentrypoint: /main.py", "is not among"),
        ("name: a\nlockfile: uv.lock", "'uv.lock' is not among"),
        ("name: a\npython: 2.7", "line 2, at python"),
        ("name: a\npermissions: {isolation_profile: container}", "'trusted_local' or 'os_sandbox'"),
        ("name: a\npermissions: {network_mode: allowlist}", "should be 'none'"),
        ("name: a\npermissions: {timeout_second: 5}", "is it `timeout_seconds`"),
        ("name: a\noutputs: {x: {path: ../x, media_type: text/csv}}", "inside this folder"),
        ("name: a\noutputs: {x: {path: x, media_type: csv}}", "line 2, at outputs.x.media_type"),
        ("name: a\noutputs: {x: {path: x, media_type: a/b}, y: {path: ./x/y, media_type: a/b}}", "inside another"),
    ],
)
def test_a_bad_recipe_is_explained_and_nothing_is_written(example, recipe, message):
    example.write("build/code.yaml", recipe)
    with pytest.raises(Refusal, match=re.escape(message)):
        seal(example.folder / "build", example.folder / "out")
    assert not (example.folder / "out").exists()


@pytest.mark.parametrize(
    ("spoil", "out", "code"),
    [
        (lambda folder: (folder / "key").symlink_to("../.handfast/keys/qualifier.pem"), "out", "bundle.irregular"),
        (lambda folder: os.mkfifo(folder / "pipe"), "out", "bundle.irregular"),
        (lambda folder: (folder / "a\\b").touch(), "out", "bundle.irregular"),
        (lambda folder: [(folder / name).write_bytes(bytes(17 << 20)) for name in "ab"], "out", "bundle.too_large"),
        (lambda folder: (folder / "code.yaml").unlink(), "out", "file.unreadable"),
        (lambda folder: None, "build/out", "seal.bad_output"),
        (lambda folder: None, "deploy.yaml", "file.unwritable"),
    ],
)
def test_a_folder_that_cannot_be_sealed_is_refused(example, spoil, out, code):
    spoil(example.folder / "build")
    with pytest.raises(Refusal) as refused:
        seal(example.folder / "build", example.folder / out)
    assert refused.value.code == code
