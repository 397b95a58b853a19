"""Sources of settings, validation errors, and the files in config/."""

import os
import re
from pathlib import Path

import pytest

from bayesfilter.config import load_settings
from bayesfilter.errors import ConfigError

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "settings.toml"


def test_precedence_is_flags_then_environment_then_file(config_path, monkeypatch):
    config_path.write_text("workers = 5\nmax_recipients = 5\nmax_connections = 5\n[model]\nprior = 0.3\nsmoothing = 2")
    variables = {
        "CONFIG": config_path,
        "WORKERS": 6,
        "MAX_RECIPIENTS": 6,
        "MODEL__PRIOR": "learnt",
        "DOMAINS": "A.example, b.example",
        "RELAY": "127.0.0.1:26",
        "PLUGINS": '{"words": {"limit": 5}}',
        "PLUGINS__OWN__COLOUR": "red",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"BAYESFILTER_{name}", str(value))
    settings = load_settings(workers="7")
    assert settings.workers == 7
    assert settings.max_recipients == 6
    assert settings.max_connections == 5
    assert settings.model.prior == "learnt"
    assert settings.model.smoothing == 2
    assert settings.domains == ["a.example", "b.example"]
    assert settings.relay.port == 26
    assert settings.plugins == {"words": {"limit": 5}, "own": {"colour": "red"}}


def test_defaults_are_safe():
    settings = load_settings(os.devnull)
    assert str(settings.listen) == "127.0.0.1:10025"
    assert str(settings.relay) == "127.0.0.1:10026"
    assert all(network.is_loopback for network in settings.trusted_networks)
    assert settings.quarantine_above is None
    assert settings.reject_above is None
    assert settings.quarantine_retention is None


def test_file_syntax_variations_are_accepted(config_path):
    config_path.write_bytes(
        b'\xef\xbb\xbf\r\nMax_Message_Size = "10 mb"\r\nstate_dir = "here"\r\n\r\n[Model]\r\nFORM = "Bernoulli"\r\n'
    )
    settings = load_settings(config_path)
    assert settings.max_message_size == 10 << 20
    assert settings.model.form == "bernoulli"
    assert settings.state_dir == config_path.parent / "here"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("quarantine_abov = 0.9", "quarantine_abov: no such setting; write quarantine_above"),
        ("spam_above = 90", "spam_above: it should be less than or equal to 1"),
        ("spam_above = nan", "spam_above: it should be a finite number"),
        ("listen = 10025", "listen: write HOST:PORT"),
        ("quarantine_retention = 30", "quarantine_retention: write a number and a unit"),
        ('trusted_networks = ["lan"]', "trusted_networks: 'lan' does not appear to be"),
        ("[model]\nprior = 2", "model.prior: it should be less than 1, or it should be 'learnt'"),
        ("[model]\nworkers = 2", "model.workers: this setting belongs above the first [table]"),
        ('relay = "127.0.0.1:10025"', "listen and relay are the same address"),
        ('relay_username = "u"\nrelay_password = "p"', "relay_password would be sent in the clear"),
        ("listen = here", "Invalid value (at line 1"),
    ],
)
def test_file_error_names_key_with_fix(config_path, text, expected):
    config_path.write_text(text)
    with pytest.raises(ConfigError, match=re.escape(f"{config_path}: {expected}")):
        load_settings(config_path)


def test_error_names_variable_or_flag(monkeypatch):
    monkeypatch.setenv("BAYESFILTER_WORKERS", "many")
    with pytest.raises(ConfigError, match=r"BAYESFILTER_WORKERS: .*\n--quarantine-above: "):
        load_settings(os.devnull, quarantine_above="99")


def test_global_flags_are_accepted_in_any_position(empty_installation):
    assert empty_installation.run_json("--state-dir", "a", "status")[0]["state_dir"] == str(
        empty_installation.directory / "a"
    )
    assert "postgresql://" in empty_installation.run("snapshot", "list", "--database-url", "x", status=os.EX_CONFIG).err
    assert "missing.toml" in empty_installation.run("status", "--config", "missing.toml", status=os.EX_CONFIG).err


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("bayesfilter.toml", "config"),
        ("postfix-after-queue.cf", "postfix"),
        ("postfix-before-queue.cf", "postfix --before-queue"),
    ],
)
def test_shipped_files_match_setup_output(empty_installation, name, command):
    assert (CONFIG_DIRECTORY / name).read_text() == empty_installation.run(
        "setup", *command.split(), "--config", os.devnull
    ).out


def test_every_line_of_the_shipped_configuration_is_valid(config_path):
    text = re.sub(r"(?m)^#(?=\w)", "", (CONFIG_DIRECTORY / "bayesfilter.toml").read_text())
    config_path.write_text(text.replace('relay_tls = "none"', 'relay_tls = "starttls"'))
    with pytest.raises(ConfigError, match="http_password is the example"):
        load_settings(config_path)
    settings = load_settings(config_path, http_password="a password of my own")
    assert settings.model_fields_set == set(type(settings).model_fields)
