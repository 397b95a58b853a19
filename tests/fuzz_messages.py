"""Classify whole messages from `tests.support.mail_grammar`, under a memory cap. Exit with 1 if any fails a check.

python -m tests.fuzz_messages --seconds 1800 --seed 1000000
"""

import argparse
import faulthandler
import itertools
import os
import random
import resource
import sys
import time
import traceback
from functools import cache

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each thread reserves memory

from bayesfilter import Message, log
from bayesfilter.classification import pipeline
from bayesfilter.config import load_settings
from bayesfilter.evaluation.replay import Sample, Simulation
from bayesfilter.features.extraction import load_extractor
from bayesfilter.mail.wrappers import find_originals
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.store.history.records import HeaderSummary
from tests.support import documents, mail
from tests.support.mail_grammar import MessageGenerator

MAX_CPU_SECONDS = 1.0
MAX_MEMORY_BYTES = 512 * 1024 * 1024
_HANG_SECONDS = 60
# Their libraries raise on a damaged file. Any other stage's exception is a bug in bayesfilter.
_STAGES_THAT_MAY_FAIL = {"pdf", "word", "rtf", "tnef"}


@cache
def _load_pipeline():
    """Return the settings and a trained pipeline, with the libraries that load on first use loaded."""
    settings = load_settings(os.devnull, domains=["a.example"], authserv_ids=["mx.example"])
    simulation = Simulation(settings, load_extractor(settings))
    samples = []
    for (label, label_name), number in itertools.product(enumerate(LABEL_NAMES), range(30)):
        message = Message(mail.make_sample(label_name, number))
        samples.append(Sample("", label, message.identity, *simulation.classifier.extract([message])))
    simulation.train_in_bulk(samples)
    trained_pipeline = pipeline.Pipeline(settings, simulation.classifier)
    trained_pipeline.check(
        mail.make_multipart("mixed", "\npаy a.com", documents.make_attachment(documents.make_pdf("a")))
    )
    return settings, trained_pipeline


def check_message(raw):
    """Assert that `raw` is scored without a fault and can be stored as an example. Return scoring's CPU seconds."""
    settings, trained_pipeline = _load_pipeline()
    start = time.process_time()
    parsed = pipeline.parse_mail(raw)
    (decision,) = trained_pipeline.decide([parsed])
    HeaderSummary.from_message(parsed.message)
    seconds = time.process_time() - start
    message = parsed.message
    classification = decision.classification
    assert classification.verdict != "unscored"
    assert not classification.plugin_failures, classification.plugin_failures
    assert message.stage_errors.keys() <= _STAGES_THAT_MAY_FAIL, message.stage_errors
    assert "MemoryError" not in str(message.stage_errors), message.stage_errors
    assert seconds <= MAX_CPU_SECONDS, f"{seconds:.2f} s of CPU for {len(raw)} bytes"
    "".join([message.text, message.subject, *message.urls, *map("".join, message.headers.items())]).encode()
    assert message.identities
    assert message.raw
    assert message.arrival_time is not None
    assert find_originals(message, settings, "spam", is_trusted=True)
    Message(message.copy_without_attachments()).text.encode()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first message; each further one has the next")
    parser.add_argument("--messages", type=int, default=sys.maxsize)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    faulthandler.enable()
    log.configure_logging("error", "text")  # damaged files are logged as warnings
    deadline = time.monotonic() + arguments.seconds
    passed_count = 0
    failed_count = 0
    slowest = (0.0, 0)
    for seed in itertools.islice(itertools.count(arguments.seed), arguments.messages):
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        raw = MessageGenerator(random.Random(seed)).make_message()
        try:
            slowest = max(slowest, (check_message(raw), seed))
            passed_count += 1
        except Exception:
            failed_count += 1
            print(f"--seed {seed} --messages 1 fails: {traceback.format_exc(limit=-1)[-1000:]}", flush=True)
        if time.monotonic() > deadline:
            break
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"slowest: {slowest[0]:.2f} s of CPU (seed {slowest[1]}); peak memory: {peak_mib} MiB")
    print(f"{passed_count} passed, {failed_count} failed")
    sys.exit(failed_count > 0)


if __name__ == "__main__":
    main()
