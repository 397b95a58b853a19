"""Run one installation through every feature, and record its normalised outputs by group and case.

The steps depend on the state that earlier steps leave. Tests only read the recording, so their order is irrelevant.
"""

import json
import re
import signal
import socket
from collections import defaultdict

from tests.golden import storage
from tests.golden.normalization import deduplicate_values, normalize_value
from tests.support import mail
from tests.support.installation import write_spool_file
from tests.support.sink import wait_until
from tests.support.web import PASSWORD, HttpClient

USER = "bob@example.net"
SECOND_USER = "carol@example.net"
UNKNOWN_ID = "0" * 26
OUTCOMES = ("checked", "deferred", "deleted", "delivered", "expired", "held", "moved", "refused", "released")
MASKED_LOG_KEYS = {"ms", "outcome", "pid", "reply", "restart_in", "retry_in", "size"}

PLUGIN_SOURCE = '''"""Use every hook and every hook argument."""

import os

from pydantic import BaseModel

from bayesfilter import FixedEvidence, hookimpl

__version__ = "1"
DEADLINE = 20


class Settings(BaseModel):
    prefix: str = "default"


@hookimpl
def load(settings, read):
    return read("partners.txt").split()


@hookimpl
async def look_up(message, settings, sender, loaded):
    return {"is_partner": sender.site in loaded}


@hookimpl
def extract_features(message, settings, sender, loaded, found):
    if message.subject == "abort":
        os.abort()
    if message.subject == "raise":
        raise ValueError("requested by the subject")
    if found and found["is_partner"]:
        yield f"{settings.prefix}:{sender.site}"
        yield FixedEvidence("partner", 0.5)
        for check in sender.results:
            yield f"{check.method} {check.result} {check.domain} {check.is_aligned} {sender.is_authenticated}"
'''

SHORT_SPAM = mail.compose_message("cheap pills for the winner", "prize")
SHORT_HAM = mail.compose_message("meeting agenda for tomorrow", "budget")
AUTHENTICATION_RESULTS = "Authentication-Results: mx.example.net; dkim=pass header.d=partner.example\n"
PARTNER_REPLY = mail.replace_author(
    "Pat <pat@partner.example>", SHORT_HAM, AUTHENTICATION_RESULTS + "In-Reply-To: <sent@example.net>\n"
)
HTML_MESSAGE = mail.make_multipart(
    "mixed",
    'Content-Type: text/html; charset=utf-8\n\n<p>cheap <a href="http://shop.example/buy">bank.example</a></p>'
    '<p hidden>agenda</p><img src="http://192.0.2.1/pixel.png" alt="prize">',
    'Content-Type: application/pdf\nContent-Disposition: attachment; filename="invoice.pdf"\n\n%PDF-1.4 truncated',
)


def parse_added_headers(content):
    """Return the header lines before the original message, which starts with From."""
    lines = content.partition(b"From: ")[0].decode().splitlines()
    return [normalize_value(re.sub(r'needs="[^"]+"', 'needs="<str>"', line)) for line in lines]


def parse_metrics(exposition):
    """Return the type of every metric, and the names and labels of its samples."""
    metrics = {}
    for line in exposition.splitlines():
        if line.startswith("# TYPE"):
            name, metric_type = line.split()[2:]
            samples = []
            metrics[name] = {"type": metric_type, "samples": samples}
        elif not line.startswith("#"):
            samples.append(line.rpartition(" ")[0])
            samples.sort()
    return metrics


class Scenario:
    def __init__(self, installation, sink):
        self.installation = installation
        self.sink = sink
        self.recording = defaultdict(dict)
        self.daemon = None

    def run(self):
        self.configure_installation()
        self.record_untrained_outputs()
        self.train_model()
        self.record_classifications()
        self.record_evaluations()
        self.start_daemon()
        self.record_relayed_mail()
        self.record_spamd_replies()
        self.record_api_responses()
        self.record_api_errors()
        self.trigger_log_events()
        self.record_suspended_plugin()
        self.stop_daemon()
        self.record_trial_and_self_training()
        self.record_listings()
        self.record_exit_statuses()
        self.record_storage()
        return self.recording

    def record_command(self, case, *arguments, masked_keys=(), stdin=b""):
        result = self.installation.run(*arguments, "--json", status=None, stdin=stdin)
        objects = [json.loads(line) for line in result.out.splitlines()]
        self.recording["cli"][case] = {
            "exit_status": result.returncode,
            "output": normalize_value(objects, masked_keys),
        }
        return objects

    def record_doctor(self, case, level):
        """The set of checks depends on the machine, so only the first result with `level` is kept."""
        checks = self.installation.run_json("doctor", status=None)
        check = next(check for check in checks if check["level"] == level)
        self.recording["cli"][case] = normalize_value(check, {"text"})

    def record_filter(self, case, message, *arguments):
        result = self.installation.run("filter", *arguments, stdin=message)
        self.recording["headers"][case] = parse_added_headers(result.stdout)

    def record_request(self, case, method, path, body=None, password=PASSWORD):
        response = HttpClient(self.daemon).request(method, path, body, Authorization=f"Bearer {password}")
        content = json.loads(response.text)
        self.recording["http"][case] = {
            "status": response.status,
            "content_type": response.getheader("Content-Type"),
            "www_authenticate": response.getheader("WWW-Authenticate"),
            "body": normalize_value(content),
        }
        return content

    def configure_installation(self):
        plugin_directory = self.installation.config.parent / "plugins"
        (plugin_directory / "sample.py").write_text(PLUGIN_SOURCE)
        (plugin_directory / "partners.txt").write_text("partner.example\n")
        (plugin_directory / "disabled.py").write_text("")
        self.installation.configure(
            self_teaching=False,
            hostname="mx.example.net",
            domains=["example.net"],
            authserv_ids=["mx.example.net"],
            relay=self.sink.address,
            disabled_plugins=["disabled"],
            plugins__sample__prefix="partner",
        )

    def record_untrained_outputs(self):
        self.record_command("status, untrained", "status")
        self.record_command("classify, untrained", "classify", "-", stdin=SHORT_SPAM)
        self.record_command("report, empty", "report")
        self.record_filter("filter, untrained", SHORT_SPAM)

    def train_model(self):
        run, save = self.installation.run, self.installation.save_messages
        mislabeled = mail.make_ham(500)
        run(
            "train",
            "--ham",
            save(*map(mail.make_ham, range(40))),
            "--spam",
            save(mislabeled, *map(mail.make_spam, range(40))),
        )
        self.record_command("classify, no categories", "classify", save(SHORT_HAM, SHORT_SPAM, mail.make_gtube()))
        self.record_command("lessons --suspect", "lessons", "--suspect")
        run("train", "--ham", save(mail.make_bulletin(1)), "--user", USER)
        run("train", "--category", "news", save(mail.make_bulletin(2)))
        run("train", "--category", "work", save(mail.make_ham(2)))
        sent = b"From: bob@example.net\nTo: pat@partner.example\nMessage-ID: <sent@example.net>\nSubject: Hi\n\nHi\n"
        run("train", "--sent", save(sent))
        run("block", "@blocked.example")
        run("allow", "friend@allowed.example", "--unauthenticated", "--user", USER)
        run("allow", "@authenticated.example")

    def record_classifications(self):
        self.record_command("classify, categories", "classify", "-", stdin=mail.make_bulletin(3))
        self.record_command("explain, HTML and attachment", "explain", "-", stdin=HTML_MESSAGE)
        self.record_command("explain, reply for a user", "explain", "-", "--user", USER, stdin=PARTNER_REPLY)
        messages = {
            "GTUBE": mail.make_gtube(),
            "block rule": mail.replace_author("ann@blocked.example", SHORT_HAM),
            "allow rule": mail.replace_author("friend@allowed.example", SHORT_SPAM),
            "novel tokens": mail.compose_message(
                mail.generate_words("spam", 30) + " zebra quartz violin fjord nymph", "prize"
            ),
        }
        explanations = self.installation.run_json(
            "explain", self.installation.save_messages(*messages.values()), "--user", USER
        )
        for name, explanation in zip(messages, explanations, strict=True):
            self.recording["cli"][f"explain, contributions with {name}"] = normalize_value(explanation["plugins"])

    def record_evaluations(self):
        index_lines = []
        for number in range(60):
            label = ("ham", "spam")[number % 2]
            content_label = "ham" if number == 57 else label
            path = self.installation.save_messages(mail.make_sample(content_label, number)) / "00000.eml"
            index_lines.append(f"{label} {path}\n")
        index = self.installation.config.with_name("index")
        index.write_text("".join(index_lines))
        variants = (
            "--feedback all --scores scores.tsv",
            "--feedback reports",
            "--feedback none --start 50",
            "--mistakes-only",
            "--by-plugin --start 50",
        )
        for flags in variants:
            self.record_command(f"evaluate {flags}", "evaluate", index, *flags.split(), masked_keys={"period"})
        # A recommended threshold needs several hundred ham messages.
        ham_directory = self.installation.save_messages(*map(mail.make_ham, range(400)))
        spam_directory = self.installation.save_messages(*map(mail.make_spam, range(40)))
        flags = ("--ham", ham_directory, "--spam", spam_directory, "--start", "100")
        self.record_command("evaluate --ham --spam", "evaluate", *flags, masked_keys={"period"})
        path, label, score = index.with_name("scores.tsv").read_text().splitlines()[-1].split("\t")
        self.recording["cli"]["evaluate, line of the scores file"] = normalize_value([path, label, float(score)])

    def start_daemon(self):
        self.installation.config.with_name("spool").mkdir()
        self.daemon = self.installation.serve(
            http="127.0.0.1:0",
            http_password=PASSWORD,
            spamd="127.0.0.1:0",
            spool_dir="spool",
            log_format="json",
            spam_above=0.6,
            quarantine_above=0.9,
            reject_above=0.9999999999,
        )
        self.daemon.wait_for_log('"model_ready"')

    def send_message(self, case, message, recipients=(USER,)):
        delivery_count = len(self.sink.deliveries)
        reply_code = self.daemon.send(message, recipients)
        headers = [parse_added_headers(delivery.content) for delivery in self.sink.deliveries[delivery_count:]]
        self.recording["headers"][f"relay, {case}"] = {"reply_code": reply_code, "delivered_headers": headers}

    def record_relayed_mail(self):
        self.send_message("ham", SHORT_HAM)
        self.send_message("unsure", SHORT_SPAM)
        self.send_message("spam", mail.compose_message("cheap pills for the winner of the casino bonus", "prize"))
        self.send_message("failed plugin", mail.compose_message(mail.generate_words("spam", 60), "raise"))
        self.send_message("failed stage", HTML_MESSAGE)
        self.send_message("rejected", mail.make_gtube())
        self.send_message("block rule", mail.replace_author("ann@blocked.example", SHORT_HAM))
        for number in range(100, 104):
            self.send_message("quarantined", mail.make_spam(number), (USER, SECOND_USER))
        self.sink.set_reply("END", "451 4.3.0 try again")
        self.send_message("deferred", mail.make_ham(100))
        self.sink.reset_replies()

    def record_spamd_replies(self):
        for command in ("CHECK", "SYMBOLS"):
            request = f"{command} SPAMC/1.5\r\nContent-length: {len(SHORT_SPAM)}\r\n\r\n".encode() + SHORT_SPAM
            with socket.create_connection(self.daemon.get_address("spamd"), timeout=60) as connection:
                connection.sendall(request)
                with connection.makefile("rb") as reply:
                    self.recording["headers"][f"spamd, {command}"] = reply.read().decode().split("\r\n")

    def record_api_responses(self):
        # The history is written asynchronously, and training reads the envelope from it.
        verdict_count = 1 + self.daemon.log.count('"event": "message"')
        wait_until(lambda: len(self.installation.run_json("history")) >= verdict_count)
        self.record_request("health", "GET", "/health")
        self.recording["metrics"] = parse_metrics(HttpClient(self.daemon).get("/metrics").text)
        self.record_request("classify", "POST", f"/api/classify?tokens=3&user={USER}", SHORT_SPAM)
        self.record_command("quarantine list", "quarantine", "list")
        self.record_request("quarantine, search", "GET", f"/api/quarantine?recipient={USER}&q=ann&offset=1&limit=1")
        messages = self.record_request("quarantine, list", "GET", "/api/quarantine?limit=4")
        paths = [f"/api/quarantine/{message['id']}" for message in messages]
        self.record_command("explain, history id", "explain", messages[0]["id"])
        self.record_request("quarantine, show", "GET", paths[0])
        self.record_request("quarantine, release", "POST", f"{paths[0]}/release?recipient={USER}")
        self.recording["headers"]["released"] = parse_added_headers(self.sink.last_content)
        self.record_request("quarantine, confirm", "POST", f"{paths[1]}/confirm")
        self.record_request("quarantine, delete", "DELETE", paths[2])
        self.record_request("learn, new", "POST", "/api/learn?label=spam", SHORT_HAM)
        self.record_request("learn, relabeled", "POST", "/api/learn?label=ham", SHORT_HAM)
        self.record_request("learn, duplicate", "POST", "/api/learn?label=ham", SHORT_HAM)

    def record_api_errors(self):
        self.record_request("error, no label", "POST", "/api/learn", SHORT_HAM)
        self.record_request("error, unknown id", "GET", f"/api/quarantine/{UNKNOWN_ID}")
        self.record_request("error, unknown route", "GET", "/api/unknown")
        self.record_request("error, wrong method", "GET", "/api/classify")
        self.record_request("error, wrong password", "GET", "/api/quarantine", password="incorrect")

    def trigger_log_events(self):
        spool_directory = self.installation.config.with_name("spool")
        write_spool_file(spool_directory, 1, f"spam {USER}\n".encode() + mail.make_spam(200))
        self.daemon.wait_for_log('"taught"')
        write_spool_file(spool_directory, 2, b"invalid first line\n")
        self.daemon.wait_for_log('"lesson_refused"')
        HttpClient(self.daemon).request("POST", "/sign-in", "password=incorrect")
        self.installation.configure(unknown_setting=True)
        self.daemon.process.send_signal(signal.SIGHUP)
        self.daemon.wait_for_log('"reload_failed"')
        self.installation.configure(unknown_setting=None)

    def record_suspended_plugin(self):
        self.daemon.send(mail.compose_message("text", "abort"))
        self.daemon.wait_for_log('"plugin_switched_off"')
        status_files = wait_until(lambda: list(self.installation.state.glob("switched-off-*.json")))
        self.recording["storage"]["switched-off-PID.json"] = normalize_value(json.loads(status_files[0].read_text()))
        self.daemon.open_raw_client().close()  # The greeting comes only once the replacement worker is serving.
        wait_until(lambda: json.loads(HttpClient(self.daemon).get("/health").text)["status"] == "degraded")
        self.record_request("health, degraded", "GET", "/health")
        self.record_command("plugins", "plugins")

    def stop_daemon(self):
        self.daemon.process.send_signal(signal.SIGHUP)
        self.daemon.wait_for_log('"reloaded"')
        self.recording["exit_statuses"]["serve, SIGTERM"] = self.daemon.stop()
        records_by_event = defaultdict(list)
        for line in self.daemon.log.splitlines():
            record = json.loads(line)
            # How often these occur, and with which counts, depends on timing.
            if record["event"] == "model_ready":
                record = normalize_value(record, {"spam", "ham"})
            if record["event"] != "snapshot_saved":
                records_by_event[record["event"]].append(normalize_value(record, MASKED_LOG_KEYS))
        self.recording["log"] = {event: deduplicate_values(records) for event, records in records_by_event.items()}

    def record_trial_and_self_training(self):
        self.installation.configure(self_teaching=True, trial=True)
        self.record_filter("filter, trial", mail.make_bulletin(10), "--user", USER)
        self.record_filter(
            "filter, trial with another verdict", mail.make_ham(301).replace(b"To:", b"X-Spam: yes\r\nTo:")
        )
        self.installation.configure(trial=None)
        self.record_filter("filter, ham with novel tokens", mail.make_ham(300) + b"zebra quartz\r\n")
        explanation = self.installation.run_json("explain", "-", stdin=mail.compose_message("zebra quartz"))[0]
        self.recording["cli"]["explain, contributions with self-training"] = normalize_value(explanation["plugins"])

    def record_listings(self):
        self.installation.run("snapshot", "save")
        self.record_command("history", "history", masked_keys={"reason"})
        self.record_command("lessons", "lessons", "--limit", "9")
        self.record_command("rules list", "rules", "list")
        self.record_command("status", "status")
        self.record_command("report", "report")
        snapshots = self.installation.run_json("snapshot", "list")
        self.recording["cli"]["snapshot list, newest"] = normalize_value(snapshots[0])
        # Five corrections of one kind make `report` list a sign of staleness.
        false_negatives = [mail.make_ham(number) for number in range(400, 405)]
        for message in false_negatives:
            self.installation.run("filter", stdin=message)
        self.installation.run("train", "--spam", self.installation.save_messages(*false_negatives))
        self.record_command("report, stale model", "report")
        self.installation.configure(model__form="bernoulli")
        self.record_command("status, rebuild due", "status", masked_keys={"rebuild_reasons"})
        self.record_doctor("doctor, warning", "warning")
        self.installation.configure(model__form=None, unknown_setting=True)
        self.record_command("doctor, invalid settings", "doctor", masked_keys={"text"})
        self.installation.configure(unknown_setting=None)
        self.record_doctor("doctor, passed check", "ok")

    def record_exit_statuses(self):
        commands = [
            "unknown-command",
            "classify missing.eml",
            f"explain {UNKNOWN_ID}",
            "status --config missing.toml",
            "restore index",
            "rules remove @unknown.example",
            "history --outcome unknown",
            "backup backup.sqlite",
            "rebuild",
            "snapshot restore",
            f"forget --user {SECOND_USER}",
            *(f"history --outcome {outcome}" for outcome in OUTCOMES),
        ]
        for command in commands:
            result = self.installation.run(*command.split(), status=None)
            self.recording["exit_statuses"][command] = result.returncode

    def record_storage(self):
        cases, state_directory = self.recording["storage"], self.installation.state
        cases["state directory"] = sorted(
            path.name for path in state_directory.iterdir() if not path.name.endswith(("-wal", "-shm"))
        )
        for path in state_directory.glob("*.sqlite*"):
            if not path.name.endswith(("-wal", "-shm")):
                cases[f"{path.name}, schema"] = storage.describe_schema(path)
                for column, values in storage.describe_values(path).items():
                    cases[f"{path.name}, values of {column}"] = values
        cases["backup, schema"] = storage.describe_schema(self.installation.config.with_name("backup.sqlite"))
        (snapshot_path,) = state_directory.glob("snapshots/*-saved.snapshot")
        cases["snapshot"] = storage.describe_snapshot(snapshot_path)
