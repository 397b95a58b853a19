import fcntl
import json
import os

import pytest

from tests.golden.scenario import Scenario
from tests.support.installation import InstallationDriver
from tests.support.sink import Sink

pytest.register_assert_rewrite("tests.golden.golden_files")


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """The scenario's outputs. One xdist worker runs it, and the others read its result."""
    shared_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared_directory = shared_directory.parent
    recording_path = shared_directory / "golden-recording.json"
    with (shared_directory / "golden-recording.lock").open("w") as lock_file:
        fcntl.lockf(lock_file, fcntl.LOCK_EX)
        if not recording_path.exists():
            with Sink() as sink, InstallationDriver(tmp_path_factory.mktemp("golden")) as installation:
                recording_path.write_text(json.dumps(Scenario(installation, sink).run()))
    return json.loads(recording_path.read_text())
