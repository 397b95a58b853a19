"""Training from real mailboxes: wrapped and mislabeled examples, a large account, and an IMAP account."""

import argparse
import shutil
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from bayesfilter import Message
from bayesfilter.cli.output import print_table
from bayesfilter.model.counts import HAM, SPAM
from benchmarks.corpus import prepend_message_id, read_corpus, select_messages, train_installation
from benchmarks.measuring import get_cpu_seconds, get_memory_mib, run_command
from tests.support import mail
from tests.support.dovecot import Provider
from tests.support.installation import InstallationDriver
from tests.support.mailboxes import wrap_like_spamassassin, wrap_message, write_files
from tests.support.sink import wait_until

ACCOUNT_MESSAGES = 100_000
ACCOUNT_FOLDERS = 200
UNREAD_MESSAGES = (20, 3000)
IDLE_SECONDS = 65
WRAPPERS = {
    "bare": bytes,
    "forwarded": wrap_message,
    "in SpamAssassin's wrapper": wrap_like_spamassassin,
    "with subject tags": lambda raw: raw.replace(b"\nSubject: ", b"\nSubject: ***SPAM*** ", 1),
}


def train_on_messages(directory, spam, ham):
    return train_installation(directory, [(SPAM, raw) for raw in spam] + [(HAM, raw) for raw in ham])


def measure_wrapped_training(directory, corpus):
    ham = select_messages(corpus, HAM)
    spam = select_messages(corpus, SPAM)
    for name, wrap in WRAPPERS.items():
        installation = train_on_messages(directory, map(wrap, spam[::2]), ham[::2])
        results = installation.run_json("classify", installation.save_messages(*spam[1::2]))
        tagged_count = sum(result["verdict"] == "spam" for result in results)
        yield f"unseen spam tagged, after spam {name}", f"{tagged_count} of {len(spam[1::2])}"


def measure_label_noise_detection(directory, corpus):
    noisy_corpus = [(1 - label if index % 20 == 7 else label, raw) for index, (label, raw) in enumerate(corpus)]
    installation = train_installation(directory, noisy_corpus)
    mislabeled_ids = {Message(raw).headers.undecoded("message-id")[:200] for _, raw in corpus[7::20]}
    listed_ids = [example["message_id"] for example in installation.run_json("lessons", "--suspect")]
    detected_count = sum(message_id in mislabeled_ids for message_id in listed_ids)
    yield "mislabeled examples that --suspect finds", f"{detected_count} of {len(corpus[7::20])}"
    yield "of those it lists, mislabeled", f"{detected_count} of {len(listed_ids)}"


def measure_large_account(directory, corpus):
    files = {}
    for number in range(ACCOUNT_MESSAGES):
        label, raw = corpus[number % len(corpus)]
        name = ".Junk" if label == SPAM else f".Folder{number % (ACCOUNT_FOLDERS - 1)}"
        files[f"{name}/cur/{number}:2,S"] = prepend_message_id(raw, number)
    maildir = write_files(directory / "Maildir", files)
    arguments_by_name = {
        "train": ("--spam", maildir / ".Junk", "--ham", *maildir.glob(".Folder*")),
        "train --account": ("--account", maildir),
    }
    for name, arguments in arguments_by_name.items():
        installation = InstallationDriver(directory / name)
        peak_mib = 0
        installation.configure(workers=None)
        command = [*installation.program, "train", *arguments]
        cpu_seconds, _ = run_command(command, env=installation.environment)
        shutil.rmtree(installation.state)
        with subprocess.Popen(command, env=installation.environment, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                try:
                    peak_mib = max(peak_mib, get_memory_mib(process.pid))
                except (OSError, IndexError):
                    continue  # a process has just ended
                time.sleep(0.2)
        shutil.rmtree(installation.state)
        yield (
            f"{name}, {len(files):,} messages",
            f"{len(files) / cpu_seconds:.0f} a CPU-second, at most {peak_mib:.0f} MiB",
        )


def measure_imap_watcher(directory, _corpus):
    installation = train_on_messages(directory, map(mail.make_spam, range(40)), map(mail.make_ham, range(40)))
    with Provider(shutil.which("dovecot", path="/usr/sbin"), installation) as provider:
        mailbox = provider.login("ann@example.net")
        delays = []
        command = [*installation.program, "imap", provider.get_url()]
        with subprocess.Popen(command, env=installation.environment, stderr=subprocess.DEVNULL) as process:
            for number in range(10):
                time.sleep(1.5)
                mailbox.put("INBOX", mail.make_spam(100 + number))
                start_time = time.perf_counter()
                wait_until(lambda: mailbox.count("Junk") > len(delays))
                delays.append(time.perf_counter() - start_time)
            initial_cpu_seconds = get_cpu_seconds(process.pid)
            time.sleep(IDLE_SECONDS)
            cpu_share = (get_cpu_seconds(process.pid) - initial_cpu_seconds) / IDLE_SECONDS
            process.terminate()
    yield "imap moves new spam within", f"{median(delays):.2f} s, at worst {max(delays):.2f} s"
    yield "an idle imap takes", f"{cpu_share:.2%} of a core"


def measure_initial_imap_sync(directory, corpus):
    """Time `imap --once` on an inbox of unread mail, and then `train --account` on the same account."""
    for message_count in UNREAD_MESSAGES:
        installation = train_installation(directory, corpus[::2])
        with Provider(shutil.which("dovecot", path="/usr/sbin"), installation) as provider:
            entries = islice(cycle(corpus[1::2]), message_count)
            unread_messages = [prepend_message_id(raw, number) for number, (_, raw) in enumerate(entries)]
            provider.login("ann@example.net").put("INBOX", *unread_messages)
            for command in ("imap --once", "train --account"):
                arguments = [*installation.program, *command.split(), provider.get_url()]
                times = run_command(arguments, env=installation.environment)
                summary = f"{times.wall_seconds:.1f} s, {times.cpu_seconds:.1f} s of CPU"
                yield f"{command} on {message_count:,} unread messages", summary


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    corpus = read_corpus(parser.parse_args().index)
    with tempfile.TemporaryDirectory() as directory:
        measurements = (
            measure_wrapped_training,
            measure_label_noise_detection,
            measure_large_account,
            measure_imap_watcher,
            measure_initial_imap_sync,
        )
        print_table(("", ""), [row for measure in measurements for row in measure(Path(directory), corpus)])


if __name__ == "__main__":
    main()
