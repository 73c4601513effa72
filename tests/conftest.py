import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """The tests neither use nor fill the user's own cache."""
    os.environ["DUSKNET_CACHE"] = str(tmp_path_factory.mktemp("cache"))
