"""Per-user models, and the limits on one user's effect on the shared model."""

import os

import pytest

from tests.conftest import both_databases
from tests.support import mail

ANN, BOB, CY = (f"{name}@example.net" for name in ("ann", "bob", "cy"))
UNRELATED_MESSAGES = [mail.make_sample(label, number) for label in ("ham", "spam") for number in range(1000, 1010)]


def get_verdicts(installation, user, *messages):
    results = installation.run_json("classify", installation.save_messages(*messages), "--user", user)
    return [result["verdict"] for result in results]


@both_databases
@pytest.mark.parametrize("same_copies", [True, False])
def test_conflicting_labels_give_per_user_verdicts(installation, sink, same_copies):
    baseline = get_verdicts(installation, CY, *UNRELATED_MESSAGES)
    installation.train("spam", *map(mail.make_bulletin, range(5)), user=ANN)
    installation.train(
        "ham", *(mail.make_bulletin(number, "" if same_copies else BOB) for number in range(5)), user=BOB
    )
    daemon = installation.serve(sink)
    for _ in ("after training", "after a rebuild"):
        for recipient, expected in (("Ann+news@Example.NET", "spam"), (BOB, "ham")):
            daemon.send(mail.make_bulletin(5), [recipient])
            assert mail.get_verdict(sink.last_content) == expected
        for user in (ANN, BOB, CY):
            assert get_verdicts(installation, user, *UNRELATED_MESSAGES) == baseline
        installation.run("rebuild")


@both_databases
def test_mislabeling_user_affects_only_personal_scores_until_forgotten(installation):
    baseline = installation.get_scores(*UNRELATED_MESSAGES)
    installation.train("spam", *map(mail.make_ham, range(120)), user=ANN)
    installation.train("ham", *map(mail.make_spam, range(120)), user=ANN)
    assert installation.get_scores(*UNRELATED_MESSAGES) == baseline
    assert get_verdicts(installation, ANN, mail.make_ham(), mail.make_spam()) == ["spam", "ham"]
    assert installation.run("forget", "--user", "ANN@example.net").out == "240 forgotten\n"
    results = installation.run_json("classify", installation.save_messages(*UNRELATED_MESSAGES), "--user", ANN)
    assert [result["log_odds"] for result in results] == baseline
    assert installation.count_examples() == {"spam": 40, "ham": 40}
    assert installation.run_json("status")[0]["users"] == {}


def test_novel_user_examples_affect_shared_model_until_forgotten(installation):
    (baseline,) = installation.get_scores(mail.make_bulletin(5))
    installation.train("spam", *map(mail.make_bulletin, range(3)), user=ANN)
    assert installation.get_scores(mail.make_bulletin(5))[0] > baseline + 2
    installation.run("forget", "--user", ANN)
    assert installation.get_scores(mail.make_bulletin(5)) == [baseline]


def test_personal_contribution_is_explained(installation):
    installation.train("spam", mail.make_ham(), user=ANN)
    (explanation,) = installation.run_json("explain", installation.save_messages(mail.make_ham()), "--user", ANN)
    assert explanation["plugins"]["(personal lessons)"] > 0
    total = explanation["prior"] + sum(explanation["plugins"].values())
    assert total == pytest.approx(explanation["log_odds"], abs=1e-3)


def test_multiple_recipients_get_lowest_score(installation, sink, daemon):
    installation.train("spam", mail.make_ham(), user=ANN)
    for recipients, expected in (([ANN], "spam"), ([ANN, BOB], "ham")):
        daemon.send(mail.make_ham(), recipients)
        assert mail.get_verdict(sink.last_content) == expected


@both_databases
def test_snapshot_restore_reinstates_personal_examples(installation):
    installation.train("spam", mail.make_ham(), user=ANN)
    installation.run("snapshot", "save")
    installation.run("forget", installation.save_messages(mail.make_ham()))
    assert get_verdicts(installation, ANN, mail.make_ham()) == ["ham"]
    installation.run("snapshot", "restore")
    assert get_verdicts(installation, ANN, mail.make_ham()) == ["spam"]


def test_empty_user_is_a_usage_error(installation):
    installation.run("train", "--spam", installation.save_messages(mail.make_ham()), "--user", " ", status=os.EX_USAGE)
    installation.run("forget", "--user", "", status=os.EX_USAGE)


def test_user_influence_on_shared_model_is_capped(installation):
    installation.train("spam", *map(mail.make_spam, range(100, 400)), user=ANN)
    assert installation.count_examples() == {"spam": 40 + 24, "ham": 40}
    installation.train("spam", *map(mail.make_bulletin, range(5)), user=BOB)
    assert installation.count_examples()["spam"] > 40 + 24
    installation.train("spam", *map(mail.make_ham, range(100, 130)), user=BOB)
    assert installation.count_examples() == {"spam": 40 + 24, "ham": 40}
    warnings = [
        finding["text"] for finding in installation.run_json("doctor", status=None) if "contradict" in finding["text"]
    ]
    assert len(warnings) == 1
    assert BOB in warnings[0]
