"""Time each console page with 100,000 quarantined messages and 1,000,000 verdicts, built from a corpus."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from sqlalchemy import insert

from bayesfilter.classification import pipeline
from bayesfilter.cli.output import print_table
from bayesfilter.config import load_settings
from bayesfilter.ids import get_min_id_at
from bayesfilter.installation import Installation
from bayesfilter.store.database.factory import open_database
from bayesfilter.store.history.records import VerdictEvent
from bayesfilter.store.history.rows import EventRows, serialize_event
from bayesfilter.store.quarantine import tables
from benchmarks.corpus import read_corpus, train_installation
from benchmarks.measuring import measure_milliseconds
from tests.support.sink import Sink
from tests.support.web import CONSOLE, HttpClient

VERDICT_COUNT = 1_000_000
QUARANTINE_INTERVAL = 10
HISTORY_DAYS = 13
PAGES = (
    *("/", "/quarantine", "/quarantine?page=2000", "/quarantine?q=mortgage", "/quarantine?q=nowhere-at-all"),
    *("/quarantine?q=nowhere-at-all&order=newest", "/quarantine/{id}", "/bin", "/history", "/history?q=mortgage"),
    *("/history?q=user7%40", "/history?q=nowhere-at-all", "/history?outcome=held", "/history?outcome=released"),
    *("/history?outcome=deferred", "/history?to={day}", "/history/{id}", "/lessons", "/lessons?page=100", "/rules"),
)


def build_verdict_templates(live_installation, corpus):
    """Return a row of the history's `verdicts` table for each message of `corpus`."""
    trained_pipeline, _ = live_installation.load_pipeline()
    templates = []
    for _, raw in corpus:
        parsed = pipeline.parse_mail(raw)
        (decision,) = trained_pipeline.decide([parsed])
        event = VerdictEvent.from_check("", decision.classification, None, parsed.message, None)
        event = event._replace(sender="bounce@example.com")
        templates.append(serialize_event(event, live_installation.settings).verdict)
    return templates


def build_quarantine_row(verdict_row, content):
    """Return the column values of all three quarantine tables for `verdict_row`."""
    return {
        "id": verdict_row["id"],
        "held_at": verdict_row["at"],
        "probability": 1 - verdict_row["at"] % 1 / 100,
        "mailbox": verdict_row["recipients"],
        "author": verdict_row["author"],
        "subject": verdict_row["subject"],
        "argument": f"<{verdict_row['recipients']}>".encode(),
        "searchable": f"{verdict_row['author']} {verdict_row['subject']} {verdict_row['id']}".lower(),
        "content": content[:2000],
        "size": 2000,
        "next_hop": "",
        "client": "",
        "mail_argument": b"<>",
        "lmtp": False,
        "position": 0,
    }


def populate_stores(settings, corpus, verdict_count=VERDICT_COUNT):
    """Insert `verdict_count` verdicts, quarantine every tenth message, and return a quarantined message's id."""
    live_installation = Installation(settings)
    quarantine = open_database(tables.SCHEMA, settings)
    templates = build_verdict_templates(live_installation, corpus)
    start_time = time.time() - HISTORY_DAYS * 86400
    for start in range(0, verdict_count, 10_000):
        rows = []
        for number in range(start, min(verdict_count, start + 10_000)):
            timestamp = start_time + number * HISTORY_DAYS * 86400 / verdict_count
            recipient = f"user{number % 499}@example.net"
            template = templates[number % len(templates)]
            overrides = {
                "id": get_min_id_at(timestamp),
                "at": timestamp,
                "action": "delivered" if number % QUARANTINE_INTERVAL else "held",
                "recipients": recipient,
                "searchable": f"{template['searchable']}\n{recipient}",
            }
            rows.append(template | overrides)
        live_installation.history.add([EventRows(row) for row in rows])
        quarantine_rows = [build_quarantine_row(row, corpus[0][1]) for row in rows[::QUARANTINE_INTERVAL]]
        with quarantine.begin_write() as connection:
            for table in (tables.quarantined_messages, tables.recipients, tables.contents):
                connection.execute(insert(table), quarantine_rows)
    return quarantine_rows[0]["id"]


def time_pages(installation, quarantined_id):
    with Sink() as sink, installation:
        console = HttpClient(installation.serve(sink, **CONSOLE)).sign_in()
        for page in PAGES:
            path = page.format(id=quarantined_id, day=time.strftime("%F", time.localtime(time.time() - 7 * 86400)))
            first_time, *times = (measure_milliseconds(partial(console.get, path)) for _ in range(6))
            assert console.get(path).status == 200
            yield page, round(first_time), round(median(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    corpus = read_corpus(parser.parse_args().index)
    with tempfile.TemporaryDirectory() as directory:
        installation = train_installation(directory, corpus)
        print_table(
            ("Page", "first, ms", "median, ms"),
            time_pages(installation, populate_stores(load_settings(installation.config), corpus)),
        )


if __name__ == "__main__":
    main()
