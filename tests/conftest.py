import os
from pathlib import Path

import pytest


@pytest.fixture
def real_data():
    """The folder of data sets that are not part of the project."""
    if "SAVVYSHRINK_DATA" not in os.environ:
        pytest.skip("SAVVYSHRINK_DATA is not set")
    return Path(os.environ["SAVVYSHRINK_DATA"])
