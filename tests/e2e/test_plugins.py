"""Loading of third-party plugins, and isolation of their failures."""

import os

import pytest

from tests.support import mail
from tests.support.mail import get_verdict, strip_verdict_headers

UPPERCASE_PLUGIN = """\
from bayesfilter import Message, hookimpl

@hookimpl
def extract_features(message: Message):
    if message.subject.isupper():
        yield "all_caps_subject"
"""
UPPERCASE_MESSAGE = mail.compose_message("cash prize", "FREE CASH")


def test_new_plugin_has_no_effect_until_rebuild(installation):
    installation.train("spam", UPPERCASE_MESSAGE)
    original_scores = installation.get_scores(UPPERCASE_MESSAGE)
    (installation.directory / "plugins/subject_case.py").write_text(UPPERCASE_PLUGIN)
    assert "subject_case" in installation.run("plugins").out
    assert "all_caps_subject" in installation.run("explain", "-", stdin=UPPERCASE_MESSAGE).out
    assert installation.get_scores(UPPERCASE_MESSAGE) == original_scores
    assert installation.run_json("status")[0]["rebuild_reasons"] == ["plugin subject_case is new"]
    error_output = installation.run(
        "train", "--ham", installation.save_messages(mail.make_ham()), status=os.EX_CONFIG
    ).err
    assert "plugin subject_case is new" in error_output
    assert "rebuild" in error_output

    installation.run("rebuild")
    assert not installation.run_json("status")[0]["rebuild_due"]
    assert installation.run_json("explain", "-", stdin=UPPERCASE_MESSAGE)[0]["plugins"]["subject_case"] > 0


def test_plugin_version_ignores_only_formatting_changes(installation):
    (installation.directory / "plugins/subject_case.py").write_text(UPPERCASE_PLUGIN)
    installation.run("rebuild")
    (installation.directory / "plugins/subject_case.py").write_text(
        "\ufeff" + UPPERCASE_PLUGIN + "\n\n", newline="\r\n"
    )
    assert not installation.run_json("status")[0]["rebuild_due"]
    (installation.directory / "plugins/subject_case.py").write_text(
        UPPERCASE_PLUGIN.replace("all_caps_subject", "capitals")
    )
    assert "plugin subject_case changed" in installation.run("status").out


def test_rebuild_from_stored_copies_gives_same_scores(installation):
    attachment = "Content-Type: application/pdf; name=a.pdf\n\n" + "QUJD\n" * 300_000
    installation.train("spam", mail.make_multipart("mixed", attachment, "\nsee the attached prize"))
    installation.run("rebuild")
    original_scores = installation.get_scores(UPPERCASE_MESSAGE, mail.make_ham())
    installation.install_plugin("silent", "return None")
    installation.run("rebuild")
    assert installation.get_scores(UPPERCASE_MESSAGE, mail.make_ham()) == pytest.approx(original_scores)


def test_daemon_classifies_despite_feature_schema_mismatch(installation, sink):
    daemon = installation.serve(sink, disabled_plugins=["bigrams"])
    daemon.send(mail.make_spam())
    assert get_verdict(sink.last_content) == "spam"
    assert "plugin bigrams was removed" in daemon.log
    assert [plugin["name"] for plugin in installation.run_json("plugins") if not plugin["enabled"]] == ["bigrams"]


@pytest.mark.parametrize(
    "body", ["raise KeyError('oops')", "raise SystemExit", "return 7", "yield b'bytes'", "yield Words(None)"]
)
def test_plugin_failure_delivers_instead_of_quarantining(installation, sink, body):
    installation.install_plugin("faulty", body)
    daemon = installation.serve(sink, quarantine_above=0.9)
    assert daemon.send(mail.make_spam()) == 250
    assert get_verdict(sink.last_content) == "spam"
    assert strip_verdict_headers(sink.last_content) == mail.make_spam()
    assert "event=plugin_failed" in daemon.log
    assert "plugin=faulty" in daemon.log


def test_infinite_plugin_output_is_truncated(installation):
    installation.install_plugin(
        "endless",
        "for index in itertools.count():\n    yield str(index)\n    yield Words(f'a {index}')",
        "import itertools",
    )
    (explanation,) = installation.run_json("explain", "-", stdin=UPPERCASE_MESSAGE)
    assert 5000 < sum(token["plugin"] == "endless" for token in explanation["tokens"]) <= 10_000


@pytest.mark.parametrize(
    ("source", "cause"), [("def (", "SyntaxError"), ("def extract_features(message): ...", "@hookimpl")]
)
def test_invalid_plugin_is_reported_with_cause(installation, source, cause):
    path = installation.directory / "plugins/broken.py"
    path.write_text(source)
    error_output = installation.run("status", status=os.EX_CONFIG).err
    assert str(path) in error_output
    assert cause in error_output


def test_invalid_plugin_setting_is_reported(installation):
    installation.configure(plugins__words__limit=0)
    error_output = installation.run("status", status=os.EX_CONFIG).err
    assert f"{installation.config}: plugins.words.limit: it should be greater" in error_output


def test_unknown_name_in_disabled_plugins_is_reported(installation):
    (installation.directory / "plugins/broken.py").write_text("def extract_features(message): ...")
    installation.configure(disabled_plugins=["broken", "wrods"])
    assert "no plugin is named 'wrods'" in installation.run("status", status=os.EX_CONFIG).err


def test_plugin_setting_changes_extracted_tokens(installation):
    installation.configure(plugins__words__limit=1)
    (explanation,) = installation.run_json("explain", "-", stdin=UPPERCASE_MESSAGE)
    assert [token["token"] for token in explanation["tokens"] if token["plugin"] == "words"] == ["cash"]


def test_plugin_setting_change_requires_rebuild(installation):
    installation.configure(plugins__words__limit=1)
    assert installation.run_json("status")[0]["rebuild_reasons"] == ["the settings of plugin words changed"]


def test_rebuild_extracts_features_again_with_unchanged_schema(installation):
    installation.install_plugin(
        "stateful", "yield open('word').read() + message.headers['message-id'].partition('.')[2]"
    )
    for word in ("old", "new"):
        (installation.directory / "word").write_text(word)
        installation.run("rebuild")
        (explanation,) = installation.run_json("explain", "-", stdin=mail.make_spam())
        (token,) = [token for token in explanation["tokens"] if token["plugin"] == "stateful"]
        assert token["token"] == f"{word}spam@example.org>"
        assert token["spam"] == 40
