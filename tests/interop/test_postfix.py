"""Postfix in after-queue and before-queue mode, configured with the output of `setup postfix`."""

import os
import re
import subprocess

import pytest

from bayesfilter import Message
from bayesfilter.config import load_settings
from tests import chaos
from tests.support import mail
from tests.support.mail_filters import DkimKey, OpenDkim, Scanner
from tests.support.postfix import UNTRUSTED_ADDRESS, Postfix
from tests.support.sink import wait_until

TRACE_AND_VERDICT = re.compile(rb"(?:(?:Received|X-Bayesfilter|X-Spam-Status|X-Spam-Flag):.*\n(?:\t.*\n)*)*")
FORGED_RESULTS = [
    b"Authentication-Results: mx.example.net; %s\r\n" % clauses
    for clauses in (
        b"spf=pass smtp.mailfrom=example.org",
        b"dmarc=pass header.from=example.org",
        b"spf=pass smtp.mailfrom=example.org; dkim=none",
        b"dkim=unheardof; dmarc=pass header.from=example.org",
        b"dmarc=pass header.from=example.org; dkim-atps=neutral",
        b"unheardof=pass; dkim=none; dkim=none; spf=pass smtp.mailfrom=example.org",
    )
]
MESSAGE_SIZE_LIMIT = 200_000

milter_only = pytest.mark.parametrize("mode", ["before-queue"])


@pytest.fixture(params=["after-queue", "before-queue"])
def mode(request):
    return request.param


@pytest.fixture
def postfix(installation, sink, mode, require):
    with Postfix(require("postfix", as_root=True), sink) as instance:
        yield instance.connect(installation, mode).start()


def deliver_message(postfix, sink, address, *arguments, **options):
    """Send a message to Postfix at `address`, and return its delivery to `sink`."""
    sink.deliveries.clear()
    assert postfix.send(address, *arguments, **options) == 250, postfix.log
    return wait_until(lambda: sink.deliveries)[0]


def deliver_inbound(postfix, sink, message):
    """Send `message` to the filtered port from outside mynetworks, and return the delivered content."""
    return deliver_message(postfix, sink, postfix.filtered, message, source=UNTRUSTED_ADDRESS).content


def get_doctor_failures(installation):
    findings = installation.run_json("doctor", status=None)
    return [finding["text"] for finding in findings if finding["level"] == "failure"]


def normalize_delivery(delivery):
    """Return the envelope and content of `delivery` without trace headers, verdict headers and the SIZE parameter."""
    content = delivery.content[TRACE_AND_VERDICT.match(delivery.content).end() :]
    return re.sub(rb" SIZE=\d+", b"", delivery.mail), delivery.recipients, content


def test_filtered_delivery_matches_unfiltered_delivery(installation, sink, postfix):
    installation.serve()
    eight_bit_message = mail.compose_message(
        "Grüße\n.\n..x", headers="MIME-Version: 1.0\nContent-Transfer-Encoding: 8bit\n"
    )
    cases = {
        b"ENVID=a+2Bb": (
            mail.make_ham(),
            ["<b@example.net> NOTIFY=DELAY,FAILURE ORCPT=rfc822;o@example.net"],
            "<a@example.org> RET=HDRS ENVID=a+2Bb",
        ),
        b"<>": (mail.make_spam(), ["b@example.net"], "<>"),
        "zoë@".encode(): (eight_bit_message, ["jürgen@example.net"], "<zoë@example.org> SMTPUTF8 BODY=8BITMIME"),
        b"<long@": (mail.compose_message("x" * 1_000_000), ["b@example.net"], "<long@example.org>"),
    }
    for expected_mail_argument, (message, recipients, sender) in cases.items():
        unfiltered = deliver_message(postfix, sink, postfix.unfiltered, message, recipients, sender)
        filtered = deliver_message(postfix, sink, postfix.filtered, message, recipients, sender)
        assert b"X-Bayesfilter" not in unfiltered.content
        assert filtered.content.count(b"X-Bayesfilter: ") == 1
        assert normalize_delivery(filtered) == normalize_delivery(unfiltered)
        assert expected_mail_argument in filtered.mail
        assert filtered.content.endswith(message)


def test_spam_deferred_during_downtime_is_releasable_from_quarantine(installation, sink, postfix, mode):
    first_reply_code = postfix.send(postfix.filtered, mail.make_spam())
    if mode == "after-queue":
        assert first_reply_code == 250
        wait_until(lambda: "status=deferred" in postfix.log)
        installation.serve(quarantine_above=0.9)
        postfix.run_command("flush")
    else:
        assert first_reply_code == 451
        installation.serve(quarantine_above=0.9)
        assert postfix.send(postfix.filtered, mail.make_spam()) == 250
    (quarantined,) = wait_until(installation.list_quarantine)
    assert sink.deliveries == []
    installation.run("quarantine", "release", quarantined["id"])
    (delivery,) = wait_until(lambda: sink.deliveries)
    assert b"X-Bayesfilter: released" in delivery.content
    assert delivery.content.endswith(mail.make_spam())
    assert installation.train("ham", delivery.content).startswith("0 learnt, 0 relabelled, 1 already known")


@milter_only
def test_milter_rejects_spam_during_smtp(installation, postfix):
    installation.serve(reject_above=0.9)
    assert postfix.send(postfix.filtered, mail.make_spam()) == 550
    assert postfix.send(postfix.filtered, mail.make_ham()) == 250


@milter_only
def test_milter_rewrites_verdict_headers_only_for_unauthenticated_clients(installation, sink, postfix):
    daemon = installation.serve()
    forged = b"X-Spam-Flag: NO\r\nx-spam-flag: NO\r\nX-Bayesfilter: ham\r\n\tfolded\r\n" + mail.make_spam()
    delivered = deliver_message(postfix, sink, postfix.filtered, forged).content
    assert re.findall(rb"(?im)^x-(?:spam-flag|bayesfilter): (\w+)", delivered) == [b"spam", b"YES"]
    assert delivered.endswith(mail.make_spam())
    with postfix.open_raw_client(postfix.filtered) as client:
        assert client.exchange(b"XCLIENT LOGIN=ann\r\n") == [220]
        assert client.exchange(b"EHLO client.example\r\n") == [250]
        assert client.send(mail.make_gtube()) == 250
    wait_until(lambda: len(sink.deliveries) == 2)
    assert b"X-Bayesfilter" not in sink.last_content
    assert daemon.log.count("event=message") == 1


@milter_only
def test_milter_received_header_matches_delivered_copy(installation, sink, postfix):
    installation.install_plugin("recorder", "open('seen', 'w').write('\\n'.join(message.all_received))")
    installation.serve()
    with postfix.open_raw_client(postfix.filtered) as client:
        assert client.exchange(b"XCLIENT ADDR=198.51.100.7 NAME=out.example HELO=helo.example\r\n") == [220]
        assert client.exchange(b"EHLO helo.example\r\n") == [250]
        assert client.send(mail.make_ham()) == 250
    (delivered,) = Message(wait_until(lambda: sink.deliveries)[0].content).all_received
    (milter_received,) = (installation.directory / "seen").read_text().splitlines()
    assert milter_received.partition(";")[0] == delivered.partition(";")[0]


@pytest.fixture(scope="module")
def sender_key():
    return DkimKey()


@pytest.fixture
def scanner():
    with Scanner() as server:
        yield server


@pytest.fixture
def postfix_with_filters(installation, sink, scanner, sender_key, require):
    """A stopped Postfix with OpenDKIM and a content filter, without bayesfilter's entries."""
    with OpenDkim(require("opendkim"), installation.directory, sender_key) as opendkim:
        main = f"{scanner.main}smtpd_milters = {opendkim.address}\nmilter_protocol = 2\n"
        main += f"message_size_limit = {MESSAGE_SIZE_LIMIT}\n"
        with Postfix(require("postfix", as_root=True), sink, main=main) as instance:
            instance.add(scanner.master)
            yield instance


def test_filter_coexists_with_opendkim_and_content_filter(
    installation, sink, scanner, postfix_with_filters, sender_key, mode
):
    other_mode = {"after-queue": "before-queue", "before-queue": "after-queue"}[mode]
    postfix_with_filters.connect(installation, other_mode)
    postfix_with_filters.connect(installation, mode)  # replaces the other mode's entries
    postfix_with_filters.connect(installation, mode)  # must be idempotent
    postfix = postfix_with_filters.start()
    installation.serve(quarantine_above=1)
    assert get_doctor_failures(installation) == []

    def deliver_through_both_filters(message):
        delivered = deliver_inbound(postfix, sink, message)
        assert delivered.count(b"X-Virus-Scanned") == 1
        assert delivered.count(b"X-Bayesfilter") == 1
        return delivered

    local_domain_message = mail.replace_author(
        "boss@example.net", mail.make_ham(), "Date: Mon, 4 Jan 2027 10:00:00 +0000\n"
    )
    assert b"DKIM-Signature" in deliver_message(postfix, sink, postfix.unfiltered, local_domain_message).content
    assert b"DKIM-Signature" not in deliver_through_both_filters(local_domain_message)

    delivered = deliver_through_both_filters(
        sender_key.sign(mail.make_spam() + "trailing space \r\n.dot\r\nGrüße\r\n".encode())
    )
    assert b"dkim=pass" in delivered
    assert b"X-Bayesfilter: spam" in delivered
    assert sender_key.verify(delivered)
    assert not sender_key.verify(delivered.replace(b".dot", b"dot"))

    near_limit_message = mail.make_ham() + b"x" * (MESSAGE_SIZE_LIMIT - 900 - len(mail.make_ham()) - 2) + b"\r\n"
    assert deliver_through_both_filters(near_limit_message).endswith(near_limit_message)

    sink.deliveries.clear()
    assert (
        postfix.send(postfix.filtered, local_domain_message + mail.GTUBE.encode() + b"\r\n", source=UNTRUSTED_ADDRESS)
        == 250
    )
    installation.run("quarantine", "release", wait_until(installation.list_quarantine)[0]["id"])
    released = wait_until(lambda: sink.deliveries)[0].content
    assert b"X-Virus-Scanned" in released
    assert b"DKIM-Signature" not in released


def test_filter_runs_after_content_filter_only_in_trial_mode(installation, sink, postfix_with_filters):
    installation.configure(trial=True)
    postfix = postfix_with_filters.connect(installation, "after-queue").start()
    daemon = installation.serve(reject_above=0.9)
    assert get_doctor_failures(installation) == []
    for message in (
        mail.compose_message("lottery " + mail.generate_words("ham", 80), "Raffle"),
        mail.make_ham(),
        mail.make_spam() + b"lottery\r\n",
    ):
        delivered = deliver_inbound(postfix, sink, message)
        assert (b"X-Spam-Flag" in delivered) == (b"lottery" in message)
        assert b"X-Spam-Status" not in delivered
    daemon.stop()
    assert [record["other_verdict"] for record in installation.run_json("history")] == ["spam", "none", "spam"]
    assert [record["subject"] for record in installation.run_json("history", "--disagreements")] == ["Raffle"]

    installation.configure(trial=None, reject_above=None)
    postfix.connect(installation, "after-queue").run_command("reload")
    installation.serve()
    delivered = deliver_inbound(postfix, sink, mail.make_gtube())
    assert re.findall(rb"(?m)^X-(?:Virus|Bayes|Spam-Flag)", delivered) == [b"X-Virus", b"X-Bayes", b"X-Spam-Flag"]
    assert b"X-Bayesfilter" not in deliver_message(postfix, sink, postfix.unfiltered, mail.make_ham()).content
    assert get_doctor_failures(installation) == []


def test_filter_transport_overrides_outbound_smtp_settings(installation, sink, require):
    main = "smtp_tls_wrappermode = yes\nsmtp_bind_address = 127.0.0.2\n"
    main += "smtp_header_checks = regexp:{{/^Subject:/ IGNORE}}\n"
    with Postfix(require("postfix", as_root=True), sink, "lmtp", main) as postfix:
        postfix.connect(installation, "after-queue").start()
        installation.serve(trusted_networks=["127.0.0.1"])
        assert get_doctor_failures(installation) == []
        assert deliver_message(postfix, sink, postfix.filtered, mail.make_ham()).content.endswith(mail.make_ham())
        postfix.add("bayesfilter unix - - n - 20 smtp\n")
        reported_settings = [text.split()[2] for text in get_doctor_failures(installation)]
        assert reported_settings == ["smtp_tls_wrappermode", "smtp_bind_address", "smtp_header_checks"]


def test_setup_preserves_postscreen(installation, sink, require, mode):
    main = "postscreen_cache_map =\npostscreen_greet_wait = 1s\npostscreen_greet_banner =\n"
    with Postfix(require("postfix", as_root=True), sink, main=main) as postfix:
        postfix.add(f"{postfix.filtered[1]} inet n - n - 1 postscreen\n")
        postfix.add("smtpd pass - - n - - smtpd\n  -o { smtpd_banner = mx.example.net behind postscreen }\n")
        postfix.connect(installation, mode).start()
        installation.serve()
        assert b"X-Spam-Flag: YES" in deliver_inbound(postfix, sink, mail.make_spam())
        assert re.search(r"postscreen.*CONNECT from \[127.0.0.2\]", postfix.log)
        assert "behind postscreen" in (postfix.etc / "master.cf").read_text()


def test_setup_fixes_unsafe_configurations_reported_by_doctor(installation, scanner, postfix_with_filters):
    postfix = postfix_with_filters.connect(installation, "after-queue")
    master_path = postfix.etc / "master.cf"
    settings = load_settings(installation.config)
    safe_master_cf = master_path.read_text()
    inbound_entry = f"{postfix.filtered[1]} inet n - n - - smtpd\n"
    reinjection_entry = f"{settings.relay} inet n - n - - smtpd\n  -o content_filter=\n  -o smtpd_proxy_filter=\n"
    reinjection_entry += "  -o mynetworks=127.0.0.0/8,[::1]/128\n"
    for entries, expected_texts in (
        (
            f"{inbound_entry}  -o smtpd_proxy_filter={settings.listen}\n{reinjection_entry}",
            ["signs forged", "runs on the return", "skips the content", "then bounces"],
        ),
        (reinjection_entry, ["runs on the return", "skips the content", "then bounces"]),
        (scanner.master, [f"then bounces at 127.0.0.1:{scanner.return_port}"]),
    ):
        master_path.write_text(safe_master_cf)
        postfix.add(entries)
        failures = [text for text in get_doctor_failures(installation) if "next hop" not in text]
        assert len(failures) == len(expected_texts), failures
        for failure, expected_text in zip(failures, expected_texts, strict=True):
            assert expected_text in failure
        postfix.connect(installation, "after-queue")
        assert [text for text in get_doctor_failures(installation) if "next hop" not in text] == []
    installation.configure(reject_above=0.99)
    assert any("bounces to forged senders" in text for text in get_doctor_failures(installation))


def test_setup_rejects_port_used_by_another_filter(installation, scanner, postfix_with_filters):
    installation.environment |= {"MAIL_CONFIG": str(postfix_with_filters.etc)}
    for address in (scanner.address, f"127.0.0.1:{scanner.return_port}"):
        for setting in ("listen", "relay"):
            installation.configure(**{"listen": None, "relay": None, setting: address})
            assert f"set {setting} to a free port" in installation.run("setup", "postfix", status=os.EX_USAGE).err


@pytest.mark.slow(10)
@pytest.mark.parametrize(
    ("message_count", "kill_count"),
    [(60, 2), pytest.param(600, 6, marks=[pytest.mark.long, pytest.mark.new_interpreter])],
)
def test_chaos_run_through_milter_loses_no_mail(tmp_path, require, message_count, kill_count):
    statistics, faults = chaos.run(tmp_path, message_count, kill_count, postfix=require("postfix", as_root=True))
    assert faults == dict.fromkeys(faults, 0)
    assert min(statistics["delivered"], statistics["held"]) > 0


@pytest.mark.slow(10)
def test_sender_trust_requires_genuine_opendkim_results(installation, sink, sender_key, require, mode):
    with OpenDkim(require("opendkim"), installation.directory, sender_key) as opendkim:
        main = f"smtpd_milters = {opendkim.address}\n"
        with Postfix(require("postfix", as_root=True), sink, main=main) as postfix:
            submission = "inet n - n - - smtpd\n  -o smtpd_relay_restrictions=permit_sasl_authenticated,reject\n"
            postfix.add(f"{postfix.unfiltered[1]} {submission}")
            postfix.connect(installation, mode)
            # XCLIENT simulates the login. permit_sasl_authenticated accepts that only with a SASL server.
            subprocess.run(
                ["postconf", "-c", postfix.etc, "-PX", f"{postfix.unfiltered[1]}/inet/smtpd_relay_restrictions"],
                check=True,
            )
            postfix.start()
            advice = 'authserv_ids = ["mx.example.net"]'
            assert advice in installation.run("setup", "postfix").err
            assert advice in installation.run("doctor", status=None).out
            installation.serve(authserv_ids=["mx.example.net"], domains=["example.net"])
            assert "authserv_ids" not in installation.run("doctor", status=None).out

            def get_inbound_verdict(message):
                delivered = deliver_inbound(postfix, sink, message)
                return re.search(rb"(?m)^X-Bayesfilter: (\w+)", delivered)[1].decode()

            reply = mail.replace_author("cy@example.com", mail.make_spam(), "In-Reply-To: <q@example.net>\n")
            assert get_inbound_verdict(reply) == "spam"
            outgoing = b"From: bob@example.net\r\nTo: cy@example.com\r\nMessage-ID: <q@example.net>\r\n\r\nHello\r\n"
            if mode == "before-queue":
                with postfix.open_raw_client(postfix.unfiltered) as client:
                    assert client.exchange(b"XCLIENT LOGIN=bob\r\n") == [220]
                    assert client.exchange(b"EHLO client.example\r\n") == [250]
                    assert client.send(outgoing, ["cy@example.com"], "<bob@example.net>") == 250
                wait_until(lambda: len(sink.deliveries) == 2)
            else:
                installation.run("train", "--sent", installation.save_messages(outgoing))
            wait_until(lambda: get_inbound_verdict(reply) == "ham")

            installation.run("allow", "@example.org")
            assert get_inbound_verdict(sender_key.sign(mail.make_spam())) == "ham"
            forged_results = [
                f"{name}: {server}; dkim=pass header.d=example.org; dmarc=pass header.from=example.org\r\n".encode()
                for name in ("Authentication-Results", "authentication-results")
                for server in (
                    "mx.example.net",
                    "MX.example.net",
                    '"mx.example.net"',
                    "mx.example.net.",
                    "other.example",
                )
            ]
            malformed = b"Authentication-Results: mx.example.net; dkim=pass reason=a.b header.d=example.org\r\n"
            forged_results += FORGED_RESULTS
            for forged_headers in (b"", malformed, *forged_results, b"".join(forged_results)):
                assert get_inbound_verdict(forged_headers + mail.make_spam()) == "spam", forged_headers
            assert get_inbound_verdict(DkimKey().sign(mail.make_spam())) == "spam"
            installation.run("block", "ann@example.org")
            assert get_inbound_verdict(sender_key.sign(mail.make_ham())) == "spam"
            assert get_inbound_verdict(mail.make_ham()) == "spam"
            assert installation.count_examples() == {"spam": 40, "ham": 40}


@pytest.mark.parametrize(
    ("options", "removes_all", "expected_remedy"),
    [
        ("", False, None),
        ("RemoveARAll yes\n", True, None),
        ("", True, "RemoveARAll yes"),
        ("KeepAuthResults yes\n", False, "KeepAuthResults no"),
        ("RemoveARFrom other.example\n", False, "RemoveARFrom mx.example.net"),
    ],
)
def test_doctor_fails_exactly_when_forged_result_matches_allow_rule(
    installation, sink, sender_key, require, options, removes_all, expected_remedy
):
    with (
        OpenDkim(require("opendkim"), installation.directory, sender_key, options) as opendkim,
        Postfix(require("postfix", as_root=True), sink, main=f"smtpd_milters = {opendkim.address}\n") as postfix,
    ):
        postfix.connect(installation, "after-queue")
        postfix.start()
        installation.run("allow", "@example.org")
        installation.serve(authserv_ids=["mx.example.net"], authserv_removes_all=removes_all)
        copies = [deliver_inbound(postfix, sink, field + mail.make_spam()) for field in FORGED_RESULTS]
        assert any(b"X-Bayesfilter: ham" in copy for copy in copies) == bool(expected_remedy)
        report = installation.run("doctor", status=os.EX_CONFIG if expected_remedy else 0).out
        assert (expected_remedy or "OpenDKIM removes forged") in report
