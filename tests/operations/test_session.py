import pytest

from handfast import api


def test_the_public_session_offers_no_members():
    assert [name for name in dir(api.Session) if not name.startswith("_")] == []


@pytest.mark.parametrize("mistake", [api.connect, api.Session, str])
async def test_anything_but_an_open_session_is_refused_with_the_remedy(mistake):
    with pytest.raises(TypeError, match=r"async with connect\(\) as session"):
        await api.statuses(mistake())
