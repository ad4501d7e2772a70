import pytest

from handfast.contracts.refusal import Refusal
from handfast.services.site.config import Config


@pytest.mark.parametrize("mount", [".", ".handfast/keys", "link", "vault"])
def test_a_mount_that_would_show_the_keys_is_refused(example, mount):
    (example.folder / "link").symlink_to(example.data_dir)
    example.configure(keys={"executor": "vault/executor.pem"}, code={"mounts": {"tariffs": "cases"}})
    assert Config.load(example.config).settings.code.mounts
    example.configure(code={"mounts": {"tariffs": mount}})
    with pytest.raises(Refusal, match=r"at code\.mounts\.tariffs: it would show code the keys"):
        Config.load(example.config)
