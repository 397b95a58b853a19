"""The `filter` command outputs every message, even after a failure."""

import re

import pytest

from tests.support import mail

MBOX_SEPARATOR = b"From ann@example.org Mon Jan  4 10:00:00 2027\n"


def test_forged_verdict_header_is_removed(installation):
    output = installation.run("filter", stdin=b"x-spam-flag: NO\r\n" + mail.make_spam()).stdout
    assert mail.strip_verdict_headers(output) == mail.make_spam()


def test_verdict_headers_are_prepended_with_matching_line_endings(installation):
    message = mail.make_spam().replace(b"\r\n", b"\n") + b"X-Spam-Flag: in the body\n\xff"
    output = installation.run("filter", stdin=MBOX_SEPARATOR + message).stdout
    assert re.fullmatch(
        rb"X-Bayesfilter: spam; .*\d.*\nX-Spam-Status: Yes.*2\nX-Spam-Flag: YES\n",
        output[len(MBOX_SEPARATOR) : -len(message)],
    )
    assert output.startswith(MBOX_SEPARATOR)
    assert output.endswith(message)


def test_per_user_verdict_is_recorded_in_history(installation):
    installation.install_plugin("printing", "print('noise')")
    installation.run("rebuild")
    installation.train("spam", mail.make_ham(), user="ann")
    output = installation.run("filter", "--user", "ann", stdin=mail.make_ham()).stdout
    assert mail.get_verdict(output) == "spam"
    assert mail.strip_verdict_headers(output) == mail.make_ham()
    assert [entry["verdict"] for entry in installation.run_json("history", "--recipient", "ann")] == ["spam"]


@pytest.mark.parametrize("fault", ["settings", "training_store", "plugin", "size"])
def test_message_is_passed_through_unscored_on_failure(installation, fault):
    if fault == "settings":
        installation.configure(spam_above="high")
    elif fault == "training_store":
        (installation.state / "ledger.sqlite").write_bytes(b"invalid" * 1000)
    elif fault == "plugin":
        installation.install_plugin("broken", "syntax error here")
    else:
        installation.configure(max_message_size=100)
    result = installation.run("filter", stdin=mail.make_spam())
    assert mail.get_verdict(result.stdout) == "unscored"
    assert mail.strip_verdict_headers(result.stdout) == mail.make_spam()
    assert "passed on unscored" in result.err
