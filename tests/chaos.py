"""Send numbered messages during SIGKILLs, next-hop faults and concurrent training, and verify that none is lost.

python -m tests.chaos --messages 20000 --kills 50
python -m tests.chaos --postfix /usr/sbin/postfix      # as root: through the milter, with Postfix in front
"""

import argparse
import os
import random
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from bayesfilter.config import load_settings
from bayesfilter.store.quarantine.quarantine_store import Quarantine
from tests.support import mail
from tests.support.installation import InstallationDriver, RawSmtpClient, is_listening
from tests.support.ports import reserve_port
from tests.support.postfix import Postfix
from tests.support.sink import HANG_UP, STALL, Sink, wait_until

CLIENT_COUNT = 20
NEXT_HOP_FAULT_PROBABILITY = 0.004


def make_message(number):
    sample = mail.make_sample("spam" if number % 5 == 0 else "ham", number)
    return b"X-Number: %d\r\n%s.\r\n..%s\r\n" % (number, sample, b"\xfe" * (number % 97) ** 2)


def parse_message_number(content):
    return int(re.search(rb"X-Number: (\d+)", content)[1])


def make_recipients(number):
    return [f"<{number}a@example.net>", f"<{number}b@example.net>"]


class MessageCopy(NamedTuple):
    """A delivered or quarantined message."""

    recipients: list[str]
    content: bytes

    def strip_postfix_additions(self):
        """Return the copy without the ORCPT parameters and the Received header that Postfix adds."""
        recipients = [argument.split()[0] for argument in self.recipients]
        return MessageCopy(recipients, re.sub(rb"\AReceived: .*\n(?:\t.*\n)*", b"", self.content))

    def is_altered(self):
        number = parse_message_number(self.content)
        return self.recipients != make_recipients(number) or self.content != make_message(number)


class ChaosRun:
    def __init__(self, installation, sink, message_count, kill_count, postfix):
        self.installation = installation
        self.sink = sink
        self.message_count = message_count
        self.kill_count = kill_count
        self.postfix = postfix
        self.address = postfix.filtered if postfix else ("127.0.0.1", reserve_port())
        self.acknowledged_numbers = set()
        self.acknowledged_examples = []  # (label, message)
        self.lost_reply_numbers = []  # one message number per lost reply to the end of DATA
        self.statistics = Counter()
        self.is_finished = threading.Event()
        self.max_sendable_number = 0  # throttles the clients, so that the kills are spread over the run
        self.random_source = random.Random(1)
        self.feedback_files = InstallationDriver(installation.directory / "feedback")  # only for `save_messages`

    def choose_next_hop_fault(self, stage, line):
        if self.random_source.random() > NEXT_HOP_FAULT_PROBABILITY:
            return None
        deferral_weight = 0 if stage == "STORED" else 10
        (fault,) = self.random_source.choices([HANG_UP, "451 not now", STALL], [10, deferral_weight, 1])
        if stage == "STORED":
            self.lost_reply_numbers.append(parse_message_number(line))
        return fault

    def try_send(self, client, number):
        """Send message `number` on `client`, and return whether it was acknowledged."""
        if client.begin(make_recipients(number)) != [250, 250, 250, 354]:
            return False
        code = 0
        try:
            code = client.finish(make_message(number))
        finally:
            if code == 0 or (self.postfix and code != 250):  # Postfix replies 451 if it lost the milter's reply
                self.lost_reply_numbers.append(number)
        assert code < 500, client.text
        return code == 250

    def send_messages(self, numbers):
        """Send the messages with `numbers` in order, reconnecting and retrying until they are acknowledged."""
        client = None
        for number in numbers:
            while number not in self.acknowledged_numbers and not self.is_finished.is_set():
                if number > self.max_sendable_number:
                    time.sleep(0.01)
                    continue
                with suppress(OSError):
                    if client is None:
                        client = RawSmtpClient(self.address)
                        client.read_reply()
                        client.exchange(b"EHLO chaos\r\n")
                    if self.try_send(client, number):
                        self.acknowledged_numbers.add(number)
                        break
                if client:
                    client.close()
                    client = None
                time.sleep(0.05)
        if client:
            client.close()

    def train_until_finished(self):
        """Run `train` on single examples and small batches, and kill the runs that exceed a random timeout."""
        random_source = random.Random(2)
        numbers = count(10**6)
        while not self.is_finished.is_set():
            label = random_source.choice(["ham", "spam"])
            batch_size = random_source.choice([1, 1, 1, 15])
            messages = [mail.make_sample(label, next(numbers)) for _ in range(batch_size)]
            trainer = self.installation.start("train", f"--{label}", self.feedback_files.save_messages(*messages))
            timeout_seconds = random_source.choice([None, None, random_source.uniform(0.3, 3)])
            try:
                assert trainer.wait(timeout_seconds) == 0, self.installation.background_log_path.read_text()
                self.acknowledged_examples += [(label, message) for message in messages]
            except subprocess.TimeoutExpired:
                trainer.kill()
                trainer.wait()
                self.statistics["trainers killed"] += 1

    def inject_kills(self, daemon, client_jobs):
        """Kill a worker and the supervisor alternately, at even intervals, until all messages are acknowledged."""
        for kill_number in range(1, self.kill_count + 2):
            self.max_sendable_number = self.message_count * kill_number // self.kill_count
            required_count = self.message_count * kill_number // (self.kill_count + 1)
            while len(self.acknowledged_numbers) < required_count and not all(job.done() for job in client_jobs):
                time.sleep(0.005)
            if kill_number > self.kill_count:
                return
            self.statistics["SIGKILLs"] += 1
            worker_pids = daemon.workers if kill_number % 2 else []
            if worker_pids:
                os.kill(self.random_source.choice(worker_pids), signal.SIGKILL)
            else:
                address = daemon.get_address("milter" if self.postfix else "listen")
                daemon.kill()
                wait_until(lambda address=address: not is_listening(address))  # the workers exit after the supervisor
                daemon = self.installation.serve()

    def run(self):
        installation = self.installation
        for label in ("ham", "spam"):
            installation.train(label, *(mail.make_sample(label, -number) for number in range(1, 41)))
        if self.postfix:
            self.postfix.connect(installation, "before-queue").start()
        else:
            installation.configure(listen="{}:{}".format(*self.address), relay=self.sink.address)
            self.sink.script = self.choose_next_hop_fault
        daemon = installation.serve(workers=2, quarantine_above=0.9, relay_timeout="5s", snapshot_interval="2s")
        with ThreadPoolExecutor(CLIENT_COUNT + 1) as pool:
            training_job = pool.submit(self.train_until_finished)
            client_jobs = [
                pool.submit(self.send_messages, range(first_number, self.message_count, CLIENT_COUNT))
                for first_number in range(CLIENT_COUNT)
            ]
            try:
                self.inject_kills(daemon, client_jobs)
                wait_until(lambda: self.acknowledged_examples or training_job.done())
            finally:
                self.is_finished.set()
        for job in (training_job, *client_jobs):
            job.result()
        if self.postfix:
            queues = [self.postfix.directory / "queue" / name for name in ("incoming", "active")]
            wait_until(lambda: not any(path.is_file() for queue in queues for path in queue.rglob("*")), 300)
        return self.summarize_results()

    def list_quarantined_copies(self):
        quarantine = Quarantine(load_settings(self.installation.config))
        return [
            MessageCopy(list(entry.envelope.rcpt_arguments), quarantine.get_content(entry.id))
            for entry in quarantine.iter_newest_first()
        ]

    def list_delivered_copies(self):
        copies = []
        for delivery in self.sink.deliveries:
            recipients = [recipient.decode() for recipient in delivery.recipients]
            copies.append(MessageCopy(recipients, mail.strip_verdict_headers(delivery.content)))
        return copies

    def count_lost_examples(self):
        """Count the acknowledged training examples that `train --dry-run` reports as new or relabelled."""
        lost_count = 0
        for label in ("ham", "spam"):
            messages = [message for example_label, message in self.acknowledged_examples if example_label == label]
            directory = self.installation.save_messages(*messages)
            summary = self.installation.run("train", "--dry-run", f"--{label}", directory).out
            new_count, _, relabelled_count, *_ = summary.split()
            lost_count += int(new_count) + int(relabelled_count)
        return lost_count

    def summarize_results(self):
        quarantined = self.list_quarantined_copies()
        delivered = self.list_delivered_copies()
        copies = quarantined + delivered
        if self.postfix:
            copies = [copy.strip_postfix_additions() for copy in copies]
        copy_counts = Counter(parse_message_number(copy.content) for copy in copies)
        lost_reply_counts = Counter(self.lost_reply_numbers)
        statistics = dict(self.statistics) | {
            "acknowledged": len(self.acknowledged_numbers),
            "delivered": len(delivered),
            "held": len(quarantined),
            "lessons acknowledged": len(self.acknowledged_examples),
            "duplicates": copy_counts.total() - len(copy_counts),
        }
        faults = {
            "never acknowledged": self.message_count - len(self.acknowledged_numbers),
            "lost": len(self.acknowledged_numbers - copy_counts.keys()),
            "altered": sum(copy.is_altered() for copy in copies),
            "duplicates without a lost reply": sum(
                copy_count - 1 > lost_reply_counts[number] for number, copy_count in copy_counts.items()
            ),
            "training examples lost": self.count_lost_examples(),
        }
        return statistics, faults


def run(directory, messages, kills, postfix=None):
    """Send `messages` messages with `kills` SIGKILLs, through the Postfix executable `postfix` if it is set.

    Returns the statistics and the fault counts, which must all be zero.
    """
    with Sink() as sink, InstallationDriver(directory) as installation:
        postfix_server = installation.enter_context(Postfix(postfix, sink)) if postfix else None
        return ChaosRun(installation, sink, messages, kills, postfix_server).run()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--postfix", metavar="PROGRAM")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        statistics, faults = run(directory, arguments.messages, arguments.kills, arguments.postfix)
    for name, value in (statistics | faults).items():
        print(f"{value:8}  {name}")
    raise SystemExit(any(faults.values()))


if __name__ == "__main__":
    main()
