"""Time each command on a small installation and on a large one, both built from a corpus."""

import argparse
import tempfile
from email.utils import formatdate
from pathlib import Path

from bayesfilter.cli.output import print_table
from bayesfilter.config import load_settings
from bayesfilter.model.counts import SPAM
from benchmarks.console import populate_stores
from benchmarks.corpus import read_corpus
from benchmarks.measuring import run_command
from tests.support.installation import InstallationDriver
from tests.support.sink import Sink
from tests.support.web import CONSOLE

# The numbers of messages in the account, verdicts (a tenth of them quarantined) and rules.
SIZES = {"small": (500, 1000, 10), "large": (50_000, 1_000_000, 10_000)}
COMMANDS = (
    "train --account account --dry-run",
    "train --account account",
    "train --account account --since 30d",
    "train --sent sent",
    "train --category first account/cur",
    "train --category second account/.Junk",
    "train --user ann@example.net --spam personal",
    "block {senders}",
    "allow friend@example.org",
    "rules list",
    "rules remove friend@example.org",
    "classify one.eml",
    "filter",
    "explain one.eml",
    "explain {id}",
    "train --ham one.eml",
    "forget one.eml",
    "lessons",
    "lessons --suspect",
    "history",
    "history nowhere-at-all",
    "history --disagreements",
    "report",
    "status",
    "doctor",
    "setup postfix",
    "setup dovecot",
    "setup systemd",
    "quarantine list",
    "quarantine digest",
    "quarantine revoke ann@example.net",
    "evaluate --account account --start 200 --feedback reports",
    "snapshot save",
    "rebuild",
    "backup backup",
    "restore backup --state-dir restored",
    "forget --user ann@example.net",
    "forget --category first",
    "forget --self-taught",
    "quarantine purge --all",
)


def write_mail(directory, corpus, message_count):
    """Write a Maildir of `message_count` messages, its ham as sent mail, and every 50th message for one user."""
    for name in ("account/cur", "account/.Junk/cur", "sent", "personal"):
        (directory / name).mkdir(parents=True)
    for number in range(message_count):
        label, raw = corpus[number % len(corpus)]
        raw = f"Message-ID: <{number}@example.net>\nTo: {number}@example.org\nDate: {formatdate()}\n".encode() + raw
        destinations = ["account/.Junk/cur"] if label == SPAM else ["account/cur", "sent"]
        if number % 50 == 0:
            destinations.append("personal")
        for destination in destinations:
            (directory / destination / f"{number}:2,S").write_bytes(raw)
    (directory / "one.eml").write_bytes(corpus[0][1])


def time_commands(directory, corpus, message_count, verdict_count, rule_count):
    """Yield the wall-clock seconds of each of `COMMANDS`."""
    installation = InstallationDriver(directory)
    senders = " ".join(f"@spam{number}.example" for number in range(rule_count))
    write_mail(installation.directory, corpus, message_count)
    with Sink() as sink:
        installation.configure(workers=None, relay=sink.address, console_url="https://mail.example.net", **CONSOLE)
        quarantined_id = None
        for command in COMMANDS:
            if not quarantined_id and not command.startswith("train"):
                quarantined_id = populate_stores(load_settings(installation.config), corpus, verdict_count)
            times = run_command(
                [*installation.program, *command.format(senders=senders, id=quarantined_id).split()],
                stdin=corpus[0][1],
                check=command != "doctor",  # `doctor` fails because no daemon is running
                env=installation.environment,
                cwd=installation.directory,
            )
            yield f"{times.wall_seconds:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    corpus = read_corpus(parser.parse_args().index)
    with tempfile.TemporaryDirectory() as directory:
        columns = [list(time_commands(Path(directory, name), corpus, *size)) for name, size in SIZES.items()]
    print_table(("Command", *(f"{name}, s" for name in SIZES)), zip(COMMANDS, *columns, strict=True))


if __name__ == "__main__":
    main()
