from pathlib import Path

import pytest


@pytest.fixture
def tour():
    return Path(__file__).with_name("tour.flow")
