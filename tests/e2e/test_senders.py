"""Sender rules, replies and forgeries of a local domain, through the commands and the daemon."""

import os

import pytest

from tests.conftest import both_databases
from tests.support import mail
from tests.support.installation import InstallationDriver
from tests.support.sink import wait_until

DKIM_PASS_HEADER = "Authentication-Results: mx.example.net; dkim=pass header.d=example.org\n"
ANN, BOB, CY = "ann@example.org", "bob@example.net", "cy@example.net"


def get_relayed_verdict(daemon, sink, message, *recipients):
    assert daemon.send(message, recipients or [BOB]) == 250
    return mail.get_verdict(sink.last_content)


@both_databases
def test_rule_lifecycle_on_running_daemon(installation, sink, tmp_path):
    daemon = installation.serve(sink, authserv_ids=["MX.example.net"])
    signed_message = mail.replace_author(ANN, mail.make_spam(), DKIM_PASS_HEADER)
    assert get_relayed_verdict(daemon, sink, signed_message) == "spam"
    assert not installation.run("allow", "Ann@Example.org").err
    assert [get_relayed_verdict(daemon, sink, message) for message in (signed_message, mail.make_spam())] == [
        "ham",
        "spam",
    ]
    installation.run("block", "@example.org", "--user", CY)
    assert get_relayed_verdict(daemon, sink, mail.make_ham(), CY) == "spam"
    assert get_relayed_verdict(daemon, sink, mail.make_ham(), BOB) == "ham"
    assert get_relayed_verdict(daemon, sink, mail.make_ham(), CY, BOB) == "ham"
    (explanation,) = installation.run_json("explain", installation.save_messages(signed_message))
    assert explanation["plugins"]["(allow ann@example.org)"] < -100
    assert explanation["prior"] + sum(explanation["plugins"].values()) == pytest.approx(explanation["log_odds"])
    daemon.stop()
    assert f"(block @example.org for {CY})" in installation.run("history").out

    installation.run("backup", "backup")
    restored = InstallationDriver(tmp_path / "copy")
    restored.run("block", "@evil.example")
    restored.run("restore", installation.directory / "backup")
    assert [rule["pattern"] for rule in restored.run_json("rules", "list")] == ["@evil.example", ANN, "@example.org"]
    assert restored.run_json("classify", restored.save_messages(mail.make_ham()), "--user", CY)[0]["verdict"] == "spam"

    installation.run("forget", "--user", CY)
    installation.run("rules", "remove", ANN)
    assert installation.run_json("rules", "list") == []
    installation.run("rules", "remove", ANN, status=os.EX_NOINPUT)


def test_rules_apply_without_training_or_authserv_ids(empty_installation):
    installation = empty_installation
    directory = installation.save_messages(mail.replace_author(ANN, mail.make_ham(), DKIM_PASS_HEADER))
    assert "authserv_ids" in installation.run("allow", ANN).err
    assert installation.run_json("classify", directory)[0]["verdict"] == "untrained"
    assert not installation.run("allow", ANN, "--unauthenticated").err
    assert installation.run_json("classify", directory)[0]["verdict"] == "ham"
    installation.run("block", ANN)
    assert installation.run_json("classify", directory)[0]["verdict"] == "spam"


def test_rule_for_public_suffix_is_rejected(installation):
    installation.run("allow", "@com", status=os.EX_USAGE)


@both_databases
@pytest.mark.parametrize("flag", ["--sent", "--account"])
def test_sent_mail_lowers_correspondent_scores_without_training(installation, flag):
    installation.configure(authserv_ids=["mx.example.net"])
    sent = installation.directory / "Maildir/.Sent/cur"
    sent.mkdir(parents=True)
    (sent / "1:2,S").write_text(f"From: {BOB}\nTo: Ann <{ANN}>\nMessage-ID: <q@example.net>\n\nA question\n")
    headers = ("In-Reply-To: <q@example.net>\n", DKIM_PASS_HEADER, "In-Reply-To: <other@example.net>\n")
    probes = [mail.replace_author(ANN, mail.make_spam(), header) for header in headers]
    original_scores = installation.get_scores(*probes)
    assert "1 sent" in installation.run("train", flag, sent.parent if flag == "--sent" else "Maildir").out
    score_changes = [
        after - before for after, before in zip(installation.get_scores(*probes), original_scores, strict=True)
    ]
    assert score_changes == pytest.approx([-13.8, -4.6, 0], abs=0.05)
    assert installation.count_examples() == {"spam": 40, "ham": 40}
    assert not [path for path in installation.state.glob("*.sqlite*") if b"q@example.net" in path.read_bytes()]


@pytest.mark.parametrize(
    "authentication_header", ["", "Authentication-Results: mx.example.net; dmarc=fail header.from=example.net\n"]
)
def test_forged_local_domain_scores_no_lower_than_untrusted_sender(installation, authentication_header):
    installation.configure(domains=["example.net"], authserv_ids=["mx.example.net"])

    def make_message(domain, text, headers):
        return mail.replace_author(
            f"Example Boss <boss@{domain}>", mail.compose_message(f"{text} https://example.net/"), headers
        )

    local_headers = [DKIM_PASS_HEADER.replace("example.org", "example.net"), ""]
    installation.train(
        "ham",
        *(
            make_message("example.net", mail.generate_words("ham", 40, number), local_headers[number % 2])
            for number in range(100)
        ),
    )
    for text in (mail.generate_words("ham", 40, 500), mail.generate_words("spam", 40), "Please wire the money today"):
        forged_score, untrusted_score = installation.get_scores(
            make_message("example.net", text, authentication_header), make_message("elsewhere.example", text, "")
        )
        assert forged_score >= untrusted_score


def test_ham_correction_applies_to_shared_deliveries(installation, sink, daemon):
    def make_order(number):
        return mail.replace_author(
            "buyer@customer.example", mail.compose_message(f"Order {number} {mail.generate_words('spam', 40, 7)}")
        )

    alias = "sales@example.net"
    assert [get_relayed_verdict(daemon, sink, make_order(number), alias) for number in range(5)] == ["spam"] * 5
    wait_until(lambda: len(installation.run_json("history")) == 5)
    installation.train("ham", *map(make_order, range(5)), user=BOB)
    assert get_relayed_verdict(daemon, sink, make_order(5), BOB, CY) == "ham"
    assert get_relayed_verdict(daemon, sink, make_order(5), alias) == "ham"
    assert get_relayed_verdict(daemon, sink, make_order(5), CY) == "spam"
    installation.train("spam", mail.make_ham(), user=BOB)
    assert get_relayed_verdict(daemon, sink, mail.make_ham(), alias) == "ham"


@both_databases
def test_rule_list_is_applied_atomically(installation):
    domains = [f"@spam{number}.example" for number in range(1200)]
    installation.run("allow", "--unauthenticated", domains[0], "@com", status=os.EX_USAGE)
    assert installation.run_json("rules", "list") == []
    installation.run("allow", "--unauthenticated", domains[0])
    installation.run("block", *domains, domains[1].upper())
    assert [rule["action"] for rule in installation.run_json("rules", "list")] == ["block"] * 1200
    removal = installation.run("rules", "remove", *domains[1:], ANN, status=os.EX_NOINPUT)
    assert removal.out == "1199 removed\n"
    assert ANN in removal.err
    assert [rule["pattern"] for rule in installation.run_json("rules", "list")] == domains[:1]
