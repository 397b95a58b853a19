"""Golden files: the expected value of every external format.

`expected/GROUP.json` maps case names to normalised values. After an intended change of a format, rewrite the files
and review the diff:

    UPDATE_GOLDEN=1 pytest tests/golden

The tests are black-box. They import only `bayesfilter` and `bayesfilter.testing`, so that renaming or moving internal
code never requires a change in this directory.
"""

import json
import os
from pathlib import Path

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
IS_UPDATING = os.environ.get("UPDATE_GOLDEN") == "1"
FLOAT_TOLERANCE = 5e-6  # scores are float32 sums, whose last digit depends on the CPU and the numpy version


def read_expected(group):
    path = EXPECTED_DIRECTORY / f"{group}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def list_cases(group):
    """Return the case names to parametrise a test with; none while the files are being rewritten."""
    return [] if IS_UPDATING else sorted(read_expected(group))


def serialize_json(value):
    return json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def align_floats(actual, expected):
    """Return `actual`, with the expected value in place of every float that is within FLOAT_TOLERANCE of it."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: align_floats(value, expected.get(key)) for key, value in actual.items()}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [align_floats(item, expected_item) for item, expected_item in zip(actual, expected, strict=True)]
    if isinstance(actual, float) and isinstance(expected, float) and abs(actual - expected) <= FLOAT_TOLERANCE:
        return expected
    return actual


def assert_case_matches(group, case, actual_cases):
    """Compare as JSON text, because `==` does not distinguish 1, 1.0 and True."""
    expected = read_expected(group)[case]
    assert serialize_json(align_floats(actual_cases[case], expected)) == serialize_json(expected)


def assert_same_case_names(group, actual_cases):
    """With UPDATE_GOLDEN=1, rewrite the file of `group` first."""
    if IS_UPDATING:
        (EXPECTED_DIRECTORY / f"{group}.json").write_text(serialize_json(actual_cases), "utf-8")
    assert sorted(actual_cases) == sorted(read_expected(group))
