import pytest

from tests.compat.upgrade import Upgrade


@pytest.fixture(params=["sqlite", "dynamodb"])
def upgrade(request, cli):
    """In the lab that the test asks for."""
    lab = request.getfixturevalue("own_lab" if "own_lab" in request.fixturenames else "lab")
    return Upgrade(request.param, lab, cli)
