"""Accuracy through the commands and the running relay. `benchmarks.accuracy` uses an in-memory model instead."""

import argparse
import random
import re
import tempfile
from collections import defaultdict, deque
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from bayesfilter import Message
from bayesfilter.cli.output import print_table
from bayesfilter.evaluation.replay import REPORT_DELAY_MESSAGES
from bayesfilter.model.counts import HAM, LABEL_NAMES, SPAM
from benchmarks.corpus import prepend_message_id, read_corpus, select_messages, to_wire_format, train_installation
from tests.support import mail
from tests.support.installation import InstallationDriver, write_spool_file
from tests.support.sink import Sink, wait_until
from tests.support.web import CONSOLE, HttpClient


class PendingReport(NamedTuple):
    due_index: int
    label: int
    raw: bytes


def classify_messages(installation, raw_messages):
    return installation.run_json("classify", installation.save_messages(*raw_messages))


def format_tagged_count(installation, raw_messages):
    tagged_count = sum(result["verdict"] == "spam" for result in classify_messages(installation, raw_messages))
    return f"{tagged_count} of {len(raw_messages)}"


def measure_feedback(directory, corpus, start):
    """Yield the errors in relaying `corpus[start:]` after training on `corpus[:start]`, without and with reports."""
    for feedback in ("none", "reports"):
        error_counts = {HAM: 0, SPAM: 0}
        reports = deque()
        with Sink() as sink, train_installation(directory, corpus[:start]) as installation:
            daemon = installation.serve(sink, **CONSOLE | {"quarantine_above": None})
            with daemon.open_raw_client() as client:
                for index, (label, raw) in enumerate(corpus[start:]):
                    assert client.send(to_wire_format(raw)) == 250
                    is_tagged = mail.get_verdict(sink.deliveries.pop().content) == "spam"
                    if is_tagged != (label == SPAM):
                        error_counts[label] += 1
                        if feedback == "reports" and (label == HAM or error_counts[SPAM] % 2):
                            reports.append(PendingReport(index + REPORT_DELAY_MESSAGES, label, raw))
                    if reports and reports[0].due_index == index:
                        report = reports.popleft()
                        HttpClient(daemon).call_api("POST", f"/learn?label={LABEL_NAMES[report.label]}", report.raw)
        yield feedback, error_counts[HAM], error_counts[SPAM], 5 * error_counts[HAM] + error_counts[SPAM]


def measure_single_user_influence(directory, corpus):
    """Yield the effect on other users when one user reports mail as spam through the spool.

    A quarter of `corpus` is the training set, and an eighth is the test set. The user reports from the remainder.
    """
    test_set = corpus[1::8]
    remainder = [entry for index, entry in enumerate(corpus) if index % 4 and index % 8 != 1]
    originals = select_messages(remainder, SPAM)[:50]
    generator = random.Random(0)
    copies = [prepend_message_id(generator.choice(originals), number) + b"%d\n" % number for number in range(10_000)]
    cases = {"nothing": [], "all their ham": select_messages(remainder, HAM), "10,000 near copies of spam": copies}
    for name, reported_messages in cases.items():
        with Sink() as sink, train_installation(directory, corpus[::4]) as installation:
            spool = installation.directory / "spool"
            spool.mkdir()
            for number, raw in enumerate(reported_messages):
                write_spool_file(spool, number, b"spam eve@example.net\n" + raw)
            installation.serve(sink, spool_dir="spool")
            wait_until(lambda spool=spool: not any(spool.iterdir()), 900)
            spam_results = classify_messages(installation, select_messages(test_set, SPAM))
            is_named = "eve@example.net's labels contradict" in installation.run("doctor", status=None).out
            yield (
                name,
                format_tagged_count(installation, select_messages(test_set, HAM)),
                sum(result["probability"] >= 0.99 for result in spam_results),
                is_named,
            )


def replace_from_domain(raw, domain):
    return b"From: Pat Lee <pat@%s>\n" % domain + re.sub(rb"(?im)^from:.*\n", b"", raw, count=1)


def measure_forgeries(directory, corpus):
    """Yield the score with a forged local From minus that with an external one, after training on 100 local ham."""
    installation = train_installation(directory, corpus[::4])
    installation.configure(domains=["example.net"])
    local_ham = [replace_from_domain(raw, b"example.net") for raw in select_messages(corpus[1::4], HAM)[:100]]
    installation.train("ham", *local_ham)
    test_messages = [raw for _, raw in corpus[2::4]]
    forged_scores = installation.get_scores(*(replace_from_domain(raw, b"example.net") for raw in test_messages))
    external_scores = installation.get_scores(*(replace_from_domain(raw, b"elsewhere.com") for raw in test_messages))
    differences = [forged - external for forged, external in zip(forged_scores, external_scores, strict=True)]
    lower_count = sum(difference < 0 for difference in differences)
    yield f"{lower_count} of {len(differences)}", f"{min(differences):+.2f}", f"{mean(differences):+.2f}"


def measure_list_categories(directory, corpus):
    """Yield the category accuracy for the six largest mailing lists, with 50 training and 50 test messages each.

    A message keeps only From, the subject without list tags, and the body.
    """
    installation = InstallationDriver(tempfile.mkdtemp(dir=directory))
    messages_by_list = defaultdict(list)
    for raw in select_messages(corpus, HAM):
        headers = Message(raw).headers
        list_header = headers.get("list-id") or headers.get("mailing-list")
        if list_header:
            subject = re.sub(r"\[[^]]*\] ?", "", headers.undecoded("subject"))
            header_block = f"From: {headers.undecoded('from')}\nSubject: {subject}\n\n".encode()
            list_name = re.sub(r".*<|[;>].*", "", list_header)
            messages_by_list[list_name].append(header_block + raw.partition(b"\n\n")[2])
    top_lists = sorted(messages_by_list.values(), key=len)[-6:]
    for category, raw_messages in enumerate(top_lists):
        installation.run("train", "--category", category, installation.save_messages(*raw_messages[:50]))
    counts = {"correct": 0, "incorrect": 0, "uncategorized": 0}
    for category, raw_messages in enumerate(top_lists):
        for result in classify_messages(installation, raw_messages[50:100]):
            if result["category"] is None:
                counts["uncategorized"] += 1
            else:
                counts["correct" if result["category"] == str(category) else "incorrect"] += 1
    yield tuple(counts.values())


def measure_other_corpora(directory, corpus, other_indexes):
    installation = train_installation(directory, corpus)
    for index in other_indexes:
        yield index.parent.name, format_tagged_count(installation, select_messages(read_corpus(index), HAM))


def print_section(titles, rows):
    print_table(titles, rows)
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--start", type=int, required=True, metavar="N", help="messages to train before the replay")
    parser.add_argument(
        "--other", type=Path, nargs="+", default=[], metavar="INDEX", help="corpora to classify with a model of index"
    )
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.index)
    with tempfile.TemporaryDirectory() as directory:
        titles = ("Feedback", "ham tagged", "spam missed", "cost")
        print_section(titles, measure_feedback(directory, corpus, arguments.start))
        if arguments.other:
            print_section(("Other mail", "ham tagged"), measure_other_corpora(directory, corpus, arguments.other))
        if len(corpus) > 5000:
            titles = ("A user reports", "others' ham tagged", "spam at 0.99", "doctor names the user")
            print_section(titles, measure_single_user_influence(directory, corpus))
            titles = ("Forgeries scored below an external sender", "min difference", "mean difference")
            print_section(titles, measure_forgeries(directory, corpus))
            titles = ("List category correct", "incorrect", "uncategorized")
            print_section(titles, measure_list_categories(directory, corpus))


if __name__ == "__main__":
    main()
