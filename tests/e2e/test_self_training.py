"""Self-training and the detection of model drift."""

import pytest

from tests.conftest import both_databases
from tests.support import mail
from tests.support.sink import wait_until

NEW_WORDS = "quince medlar loquat damson bullace greengage sloe rowan"
PROBE = mail.compose_message(NEW_WORDS)


@pytest.fixture
def installation(installation):
    installation.configure(self_teaching=None)  # the default
    return installation


def make_confident_ham(number):
    return mail.make_ham(number) + f"{NEW_WORDS}\r\n".encode()


def get_self_training_contribution(installation, message=PROBE):
    (explanation,) = installation.run_json("explain", installation.save_messages(message))
    return explanation["plugins"].get("(self-teaching)", 0)


@both_databases
def test_self_training_is_reversible_without_storing_text(installation, sink, daemon):
    (original_score,) = installation.get_scores(PROBE)
    daemon.send(make_confident_ham(500))
    (status,) = wait_until(
        lambda: [status for status in installation.run_json("status") if status["self_taught"]["ham"]]
    )
    assert status["lessons"] == {"spam": 40, "ham": 40}
    assert get_self_training_contribution(installation) < 0
    assert get_self_training_contribution(installation, make_confident_ham(500)) == 0
    (new_score,) = installation.get_scores(PROBE)
    assert new_score == pytest.approx(original_score + get_self_training_contribution(installation))
    wait_until(
        lambda: (
            daemon.send(PROBE) and float(mail.get_score(sink.last_content)[1]) == pytest.approx(new_score, abs=0.051)
        )
    )
    assert installation.run_json("lessons")[0]["source"] == "filter"
    assert not [path for path in installation.state.glob("*.sqlite*") if b"greengage" in path.read_bytes()]
    installation.configure(self_teaching=False)
    assert installation.get_scores(PROBE) == [original_score]
    installation.configure(self_teaching=True)
    daemon.stop()
    installation.run("forget", "--self-taught")
    assert installation.get_scores(PROBE) == [original_score]


def test_user_label_replaces_self_training_example(installation):
    installation.run("filter", stdin=make_confident_ham(500))
    assert get_self_training_contribution(installation) < 0
    installation.train("spam", make_confident_ham(500), user="bob@example.net")
    assert get_self_training_contribution(installation) == 0
    assert installation.run_json("status")[0]["self_taught"] == {
        "spam": 0,
        "ham": 0,
    }


def test_self_training_examples_expire_with_history(installation, sink):
    installation.serve(sink, history_retention="2s").send(make_confident_ham(500))
    wait_until(lambda: get_self_training_contribution(installation) < 0)
    wait_until(lambda: get_self_training_contribution(installation) == 0)


def test_model_drift_is_reported_with_fix(installation, sink, daemon):
    def get_drift_fixes():
        return [
            finding["mend"] for finding in installation.run_json("doctor", status=None) if "stale" in finding["text"]
        ]

    with daemon.open_raw_client() as client:
        for number in range(60):
            client.send(mail.make_ham(number + 500))
        wait_until(lambda: len(installation.run_json("history", "--limit", 0)) == 60)
        assert not get_drift_fixes()
        for number in range(30):
            client.send(
                mail.replace_author(f"x@{number}.example", mail.compose_message(f"unheard{number} of{number}", ""))
            )
    assert "--account" in wait_until(get_drift_fixes)[0]
    assert "Model drift" in installation.run("report").out
