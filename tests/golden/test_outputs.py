"""The outputs that `scenario` records. `golden_files` describes how to rewrite the expected values."""

import pytest

from tests.golden.golden_files import assert_case_matches, assert_same_case_names, list_cases

pytestmark = pytest.mark.xdist_group("golden_outputs")  # Other workers would only wait for the scenario.


@pytest.mark.parametrize("group", ["cli", "exit_statuses", "headers", "http", "log", "metrics", "storage"])
def test_no_case_is_added_or_removed(recording, group):
    assert_same_case_names(group, recording[group])


@pytest.mark.parametrize("case", list_cases("cli"))
def test_command_json_output_is_unchanged(recording, case):
    assert_case_matches("cli", case, recording["cli"])


@pytest.mark.parametrize("case", list_cases("exit_statuses"))
def test_exit_status_is_unchanged(recording, case):
    assert_case_matches("exit_statuses", case, recording["exit_statuses"])


@pytest.mark.parametrize("case", list_cases("headers"))
def test_verdict_header_format_is_unchanged(recording, case):
    assert_case_matches("headers", case, recording["headers"])


@pytest.mark.parametrize("case", list_cases("http"))
def test_http_response_is_unchanged(recording, case):
    assert_case_matches("http", case, recording["http"])


@pytest.mark.parametrize("case", list_cases("log"))
def test_log_record_is_unchanged(recording, case):
    assert_case_matches("log", case, recording["log"])


@pytest.mark.parametrize("case", list_cases("metrics"))
def test_metric_is_unchanged(recording, case):
    assert_case_matches("metrics", case, recording["metrics"])


@pytest.mark.parametrize("case", list_cases("storage"))
def test_stored_format_is_unchanged(recording, case):
    assert_case_matches("storage", case, recording["storage"])
