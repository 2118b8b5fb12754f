import pytest

from tests.support.doors import open_door


@pytest.fixture
def door(request, team):
    return open_door(request.param, request)
