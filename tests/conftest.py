import gc
import os
import shutil
import signal
import tempfile
from glob import glob

import pytest
from hypothesis import HealthCheck, settings

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.config import load_settings
from bayesfilter.features.extraction import load_extractor
from tests.support import mail
from tests.support.installation import InstallationDriver
from tests.support.postgres import Postgres
from tests.support.sink import Sink

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("BAYESFILTER_")]:
    del os.environ[name]

# A shell ignores SIGINT in a background job, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

MAX_WORKERS = 12
MEMORY_DIRECTORY = "/dev/shm"
MIN_TEMPORARY_BYTES = 4 * 1024**3

both_databases = pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)


def pytest_make_parametrize_id(val, argname):
    """Use `argname` as the id of a bytes value, which can contain a timestamp: xdist workers need identical ids."""
    return argname if isinstance(val, bytes) else None


def use_memory_file_system():
    """Put temporary files in /dev/shm if it is large enough and TMPDIR is unset. That avoids most disk I/O."""
    if "TMPDIR" in os.environ or not os.access(MEMORY_DIRECTORY, os.W_OK):
        return
    status = os.statvfs(MEMORY_DIRECTORY)
    if status.f_bavail * status.f_frsize >= MIN_TEMPORARY_BYTES and not status.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = MEMORY_DIRECTORY


def pytest_configure():
    use_memory_file_system()
    gc.set_threshold(50_000)  # collections would repeatedly traverse the imported modules
    InstallationDriver.forks_background_processes = True


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Return two workers per core, as a test spends about half of its time waiting for a server or a timeout."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    return min(2 * len(os.sched_getaffinity(0)), MAX_WORKERS)


def pytest_collection_modifyitems(items):
    """Start the slowest tests first, so that no worker is still running one after the others have finished."""

    def get_expected_seconds(item):
        marker = item.get_closest_marker("slow")
        return marker.args[0] if marker else 0

    items.sort(key=get_expected_seconds, reverse=True)
    gc.freeze()  # the modules and the collected tests live until the end


@pytest.fixture(autouse=True)
def apply_new_interpreter_marker(request, monkeypatch):
    if request.node.get_closest_marker("new_interpreter"):
        monkeypatch.setattr(InstallationDriver, "forks_background_processes", False)


@pytest.fixture
def sink():
    with Sink() as server:
        yield server


@pytest.fixture
def database(request):
    """A new PostgreSQL database's URL, or None for SQLite."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return None
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture(scope="session")
def postgres(require):
    with Postgres(require("initdb")) as server:
        yield server


@pytest.fixture
def empty_installation(tmp_path, database):
    with InstallationDriver(tmp_path) as installation:
        installation.configure(database_url=database)
        yield installation


@pytest.fixture(scope="session")
def trained_state(tmp_path_factory):
    installation = InstallationDriver(tmp_path_factory.mktemp("trained"))
    installation.run(
        "train",
        "--ham",
        installation.save_messages(*map(mail.make_ham, range(40))),
        "--spam",
        installation.save_messages(*map(mail.make_spam, range(40))),
    )
    return installation.state


@pytest.fixture(scope="session")
def trained_backup(trained_state, tmp_path_factory):
    installation = InstallationDriver(tmp_path_factory.mktemp("backup"))
    shutil.copytree(trained_state, installation.state)
    installation.run("backup", "backup")
    return installation.directory / "backup"


@pytest.fixture(scope="session")
def trained_postgres(postgres, trained_backup, tmp_path_factory):
    """The URL and the state directory of a trained installation, for tests to copy."""
    installation = InstallationDriver(tmp_path_factory.mktemp("trained_postgres"))
    url = postgres.create_database()
    installation.configure(database_url=url)
    installation.run("restore", trained_backup)
    return url, installation.state


@pytest.fixture
def installation(empty_installation, trained_state, database, request):
    """Trained on 40 spam and 40 ham. Self-training is disabled, as it would change scores asynchronously."""
    empty_installation.configure(self_teaching=False)
    if database:
        trained_url, trained_state = request.getfixturevalue("trained_postgres")
        request.getfixturevalue("postgres").copy_database(trained_url, database)
    shutil.copytree(trained_state, empty_installation.state)
    return empty_installation


@pytest.fixture
def daemon(installation, sink):
    return installation.serve(sink)


@pytest.fixture
def loader(installation):
    loader = ModelLoader(load_settings(installation.config))
    yield loader
    loader.close()


@pytest.fixture(scope="session")
def extractor():
    return load_extractor(load_settings(os.devnull))


@pytest.fixture(scope="session")
def require():
    """A function that returns a program's path, or else skips the test (fails it, with REQUIRE_ALL_TOOLS)."""

    def find_program(name, as_root=False):
        search_path = ":".join([os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")])
        program_path = shutil.which(name, path=search_path)
        if not program_path or (as_root and os.geteuid() != 0):
            reason = f"{name} needs root" if program_path else f"{name} is not installed"
            if os.environ.get("REQUIRE_ALL_TOOLS"):
                pytest.fail(reason)
            pytest.skip(reason)
        return program_path

    return find_program


@pytest.fixture
def spool(installation):
    (installation.directory / "spool").mkdir()
    installation.configure(spool_dir="spool")
    return installation.directory / "spool"
