import multiprocessing
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# Otherwise each of the many child processes would import the libraries anew.
multiprocessing.set_forkserver_preload(["psr_agents.training.train"])


@pytest.fixture
def data_dir():
    """The folder of public test data, which is not part of the project."""
    folder = os.environ.get("PSR_GYM_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PSR_GYM_DATA does not name a folder of test data")
    return Path(folder)
