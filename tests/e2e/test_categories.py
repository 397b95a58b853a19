"""Classification into named categories."""

import math
import os

import pytest

from bayesfilter.model.posterior import compute_posteriors
from tests.conftest import both_databases
from tests.support import mail

TOPICS = {
    "receipts": "your order total was paid by card and the invoice is attached with tax",
    "travel": "boarding for the flight begins at the gate so bring a passport and luggage",
    "garden": "prune roses in spring then water the seedlings and spread compost on beds",
}


def make_topic_message(category, number):
    text = f"{mail.generate_words('ham', 30, (category, number))} {TOPICS[category]}"
    return mail.replace_author(f"news@{category}.example", mail.compose_message(text, f"Issue {number}"))


def test_posteriors_of_three_classes_with_equal_priors():
    log_probabilities = [math.log(probability) for probability in (3 / 4, 1 / 2, 1 / 4)]
    assert compute_posteriors(log_probabilities) == pytest.approx([1 / 2, 1 / 3, 1 / 6])


@both_databases
def test_category_lifecycle_does_not_affect_the_spam_score(installation, sink):
    probes = installation.save_messages(
        *(make_topic_message(category, 99) for category in TOPICS), mail.compose_message("Something else")
    )
    original_results = installation.run_json("classify", probes)
    assert "category" not in original_results[0]
    daemon = installation.serve(sink)
    directories = {
        category: installation.save_messages(*(make_topic_message(category, number) for number in range(8)))
        for category in TOPICS
    }
    for category, directory in directories.items():
        assert installation.run("train", "--category", category.title(), directory).out.startswith("8 learnt")
    trained_results = installation.run_json("classify", probes)
    assert [result["category"] for result in trained_results] == [*TOPICS, None]
    assert [result["log_odds"] for result in trained_results] == [result["log_odds"] for result in original_results]
    assert sum(trained_results[0]["categories"].values()) == pytest.approx(1)

    daemon.send(b"X-Bayesfilter-Category: garden\r\n" + make_topic_message("travel", 99))
    assert sink.last_content.count(b"Category") == sink.last_content.count(b"X-Bayesfilter-Category: travel\r\n") == 1
    result = installation.run("explain", installation.save_messages(make_topic_message("receipts", 99)))
    assert "Contributions for receipts against" in result.out
    installation.configure(disabled_plugins=["bigrams"])
    installation.run("rebuild")
    assert [result["category"] for result in installation.run_json("classify", probes)] == [*TOPICS, None]

    output = installation.run("train", "--category", "travel", directories["garden"]).out
    assert output.startswith("0 learnt, 8 relabelled")
    assert installation.run("forget", directories["garden"]).out == "8 forgotten, 0 not known\n"
    assert installation.run("forget", "--category", "travel").out == "8 forgotten\n"
    assert installation.run_json("status")[0]["categories"] == {"receipts": 8}


def test_category_name_with_line_break_is_rejected(installation):
    directory = installation.save_messages(make_topic_message("garden", 0))
    installation.run("train", "--category", "a\r\nb: c", directory, status=os.EX_USAGE)
