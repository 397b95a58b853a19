"""The `evaluate` command."""

import os
import re

import pytest

from tests.support import mail

LABELS = ["spam" if number % 3 == 0 else "ham" for number in range(90)]


@pytest.fixture
def index_path(installation):
    directory = installation.save_messages(
        *(mail.make_sample(label, 500 + number) for number, label in enumerate(LABELS))
    )
    (directory / "index").write_text("".join(f"{label} {number:05}.eml\n" for number, label in enumerate(LABELS)))
    return directory / "index"


def evaluate_scores(installation, *arguments):
    installation.run("evaluate", *arguments, "--scores", "scores.tsv")
    return [line.split("\t") for line in (installation.directory / "scores.tsv").read_text().splitlines()]


def test_replay_matches_incremental_training_without_changing_live_model(installation, index_path):
    rows = evaluate_scores(installation, index_path)
    assert [row[:2] for row in rows] == [[f"{number:05}.eml", label] for number, label in enumerate(LABELS)]
    assert installation.count_examples() == {"spam": 40, "ham": 40}
    installation.configure(state_dir="fresh")
    for path, label, _ in rows[:6]:
        installation.run("train", f"--{label}", index_path.parent / path)
    assert installation.run_json("classify", index_path.parent / rows[6][0])[0]["log_odds"] == float(rows[6][2]) != 0


def test_index_tolerates_formatting_variations(installation, index_path):
    expected_rows = evaluate_scores(installation, index_path)
    index_path.write_text(
        "\ufeff" + index_path.read_text().replace("spam ", "SPAM\t").replace("\n", " \n\n"), newline="\r\n"
    )
    assert evaluate_scores(installation, index_path) == expected_rows


def test_invalid_index_label_reports_line_number(installation, index_path):
    index_path.write_text("ham 00001.eml\nspma 00002.eml\n")
    assert f"{index_path}:2: expected" in installation.run("evaluate", index_path, status=os.EX_NOINPUT).err


def test_directories_are_replayed_in_arrival_order(installation):
    def make_received_message(label, day):
        return (
            f"Received: by mx; {day} Jan 2026 10:00:00 +0000\r\nDate: 1 Jan 1999 10:00 GMT\r\n".encode()
            + mail.make_sample(label, day)
        )

    rows = evaluate_scores(
        installation,
        "--spam",
        installation.save_messages(make_received_message("spam", 4), make_received_message("spam", 1)),
        "--ham",
        installation.save_messages(make_received_message("ham", 2), mail.make_ham()),
    )
    assert [(row[0][-5], row[1]) for row in rows] == [("1", "spam"), ("0", "ham"), ("0", "spam"), ("1", "ham")]


def test_by_plugin_reports_log_loss_without_plugin(installation, index_path):
    installation.install_plugin("oracle", "yield message.headers['message-id'].partition('.')[2]")
    installation.install_plugin("idle", "return None")
    (summary,) = installation.run_json("evaluate", index_path, "--by-plugin")
    log_loss_without = {name: metrics["log_loss"] for name, metrics in summary["without_plugin"].items()}
    assert log_loss_without["oracle"] > log_loss_without["idle"] == pytest.approx(summary["periods"][0]["log_loss"])


def test_by_plugin_reports_no_effect_for_plugin_without_features(installation, index_path):
    installation.install_plugin("idle", "return None")
    (summary,) = installation.run_json("evaluate", index_path, "--by-plugin")
    assert summary["without_plugin"]["idle"]["change_interval"] == [0, 0]
    output = installation.run("evaluate", index_path, "--by-plugin").out
    assert re.search(r"idle .* not statistically significant", output)


def test_start_option_matches_bulk_training(installation, index_path):
    installation.configure(state_dir="fresh", model__minimum_lessons=5)
    rows = evaluate_scores(installation, index_path, "--start", 30, "--feedback", "none")
    initial_paths = {
        label: [index_path.parent / f"{number:05}.eml" for number in range(30) if LABELS[number] == label]
        for label in ("ham", "spam")
    }
    installation.run("train", "--ham", *initial_paths["ham"], "--spam", *initial_paths["spam"])
    assert len(rows) == 60
    assert rows[0][0] == "00030.eml"
    assert installation.run_json("classify", index_path.parent / "00030.eml")[0]["log_odds"] == float(rows[0][2])


def test_start_option_must_leave_messages_to_classify(installation, index_path):
    result = installation.run("evaluate", index_path, "--start", 90, status=os.EX_NOINPUT)
    assert "--start 90 leaves 0 of the 90" in result.err


def test_simulated_reports_are_delayed_by_ten_messages(installation, index_path):
    installation.configure(model__minimum_lessons=5)
    for number in range(30, 60):
        (index_path.parent / f"{number:05}.eml").write_bytes(
            mail.compose_message(mail.generate_words("ham", 60, number) + " wetland", "Hi")
        )
    index_path.write_text(
        "".join(f"{'spam' if 30 <= number < 60 else label} {number:05}.eml\n" for number, label in enumerate(LABELS))
    )
    rows_without_feedback = evaluate_scores(installation, index_path, "--start", 30, "--feedback", "none")
    rows_with_reports = evaluate_scores(installation, index_path, "--start", 30, "--feedback", "reports")
    assert rows_without_feedback[:11] == rows_with_reports[:11]
    assert float(rows_without_feedback[11][2]) < float(rows_with_reports[11][2])
    assert installation.run_json("evaluate", index_path, "--start", 30, "--feedback", "none")[0]["cost"] == 30


def test_mistakes_only_increases_log_loss(installation, index_path):
    installation.configure(model__minimum_lessons=1)
    (all_messages,) = installation.run_json("evaluate", index_path)
    (mistakes_only,) = installation.run_json("evaluate", index_path, "--mistakes-only")
    assert all_messages["periods"][0]["log_loss"] < mistakes_only["periods"][0]["log_loss"]


def test_html_report_is_self_contained_with_escaped_paths(installation, index_path):
    (index_path.parent / "<img src=x>.eml").write_bytes(mail.make_spam())
    index_path.write_text(index_path.read_text() + "ham <img src=x>.eml\n")
    assert "<img src=x>.eml" in installation.run("evaluate", index_path, "--report", "report.html").out
    page = (installation.directory / "report.html").read_text()
    assert re.findall(r'<svg[^>]*aria-label="([^"]*)"', page) == [
        "ROC curve",
        "Scores",
        "Calibration",
        "Learning curve",
    ]
    assert "&lt;img src=x&gt;.eml" in page
    assert not re.search(r"<img|<script|<link|https?:|\bnan\b", page)
