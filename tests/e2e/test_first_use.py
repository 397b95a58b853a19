"""The demo, `--help` and installation from wheels."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import mail
from tests.support.installation import InstallationDriver

PROJECT = Path(__file__).parents[2]


@pytest.mark.slow(10)
def test_demo_shows_all_actions_without_creating_live_state(empty_installation):
    output = empty_installation.run("demo", "--state-dir", "demo").out
    assert re.findall(r"(?m)^   (delivered|tagged|quarantined) ", output) == ["delivered", "tagged", "quarantined"]
    assert "What to do next" in output
    assert len(list(empty_installation.directory.glob("demo/Maildir/new/*"))) == 2
    assert not empty_installation.state.exists()


def test_help_imports_no_third_party_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bayesfilter", "--help"], capture_output=True, text=True
    )
    assert "quarantine" in result.stdout
    assert not re.search("numpy|pydantic|sqlalchemy|structlog", result.stderr)


@pytest.mark.long
@pytest.mark.slow(20)
def test_wheel_installation_works_end_to_end(tmp_path, sink):
    for project in (PROJECT, PROJECT / "plugins/example"):
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=project, check=True
        )
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", "--quiet"]
    subprocess.run([*pip, *tmp_path.glob("*.whl")], check=True)
    # Reuse this environment's dependencies. Its editable install is not loaded, as .pth files do not nest.
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    with InstallationDriver(tmp_path / "installation", [tmp_path / "venv/bin/bayesfilter"]) as installation:
        module_path = subprocess.check_output(
            [python, "-c", "import bayesfilter_plugins as p; print(p.__file__)"], cwd=installation.directory
        )
        assert module_path.startswith(bytes(tmp_path))
        plugin_names = {plugin["name"] for plugin in installation.run_json("plugins")}
        assert {"words", "bigrams", "header_flags", "money"} <= plugin_names
        ham_directory = installation.save_messages(*map(mail.make_ham, range(30)))
        spam_directory = installation.save_messages(*map(mail.make_spam, range(30)))
        installation.run("train", "--ham", ham_directory, "--spam", spam_directory)
        installation.serve(sink).send(mail.make_spam())
        assert mail.get_verdict(sink.last_content) == "spam"
        assert "quarantined" in installation.run("demo", "--state-dir", "demo").out
