"""Names that no short scenario can produce, read from the source's syntax trees.

The scan does not depend on module paths, or on the names of variables, functions and classes.
"""

import ast
import re
from pathlib import Path

import pytest

import bayesfilter
from tests.golden.golden_files import assert_case_matches, assert_same_case_names, list_cases

pytestmark = pytest.mark.xdist_group("source_literals")  # One worker parses the source.

LOG_METHODS = {"debug", "info", "warning", "error", "exception", "critical"}
# Keys that a call may pass by `**`, where the scan cannot see them. They are ignored, so that either form passes.
UNPACKED_KEYS = {
    "listening": {"listen", "milter", "spamd", "http"},
    "message": {"client", "size", "reply", "problem"},
    "message_skipped": {"message_id", "subject"},
    "stage_failed": {"message_id", "subject"},
    "taught": {"learnt", "relabelled", "known"},
}
CONTRIBUTION_AND_TOKEN_NAMES = [
    "(GTUBE test string)",
    "(a reply to our mail)",
    "(a sender we wrote to)",
    "(absent tokens)",
    "(calibration)",
    "(filler left out)",
    "(not found in a kept lesson)",
    "(personal lessons)",
    "(self-teaching)",
    "(unlike any lesson)",
]
LIMIT_NAMES = [
    "attachment size",
    "css work",
    "header size",
    "html size",
    "html tags",
    "library work",
    "mime depth",
    "mime parts",
    "text size",
]
RARE_ACTION_NAMES = ["expired", "maybe delivered", "moved", "restored", "would_move"]
# `imap` creates these tables only after it has logged in to a server.
IMAP_COLUMNS = {
    "cursors": ["folder", "validity", "next_uid", "at"],
    "sightings": ["fingerprint", "place", "folder", "validity", "uid", "arrived", "at"],
}


def find_nodes(tree, node_type):
    return [node for node in ast.walk(tree) if isinstance(node, node_type)]


def find_log_calls(tree):
    calls = find_nodes(tree, ast.Call)
    return [call for call in calls if call.args and getattr(call.func, "attr", None) in LOG_METHODS]


def resolve_event_names(expression, module):
    """Return the event names that `expression` can have: a literal, a conditional, or a variable assigned either."""
    if isinstance(expression, ast.Constant):
        return [expression.value] if re.fullmatch(r"[a-z_]+", str(expression.value)) else []
    if isinstance(expression, ast.IfExp):
        return resolve_event_names(expression.body, module) + resolve_event_names(expression.orelse, module)
    names = []
    if isinstance(expression, ast.Name):
        for assignment in find_nodes(module, ast.Assign):
            is_target = getattr(assignment.targets[0], "id", None) == expression.id
            if is_target and isinstance(assignment.value, ast.Constant | ast.IfExp):
                names += resolve_event_names(assignment.value, module)
    return names


def find_logging_classes(modules):
    """Return, by class name, the log call of every class that takes its event name from an attribute."""
    calls_by_class = {}
    for module in modules:
        for class_definition in find_nodes(module, ast.ClassDef):
            for call in find_log_calls(class_definition):
                if isinstance(call.args[0], ast.Attribute):
                    calls_by_class[class_definition.name] = call
    return calls_by_class


def find_events(modules):
    """Yield every event name with the call that logs it."""
    calls_by_class = find_logging_classes(modules)
    for module in modules:
        for call in find_log_calls(module):
            for name in resolve_event_names(call.args[0], module):
                yield name, call
        for call in find_nodes(module, ast.Call):
            class_name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
            if class_name in calls_by_class:
                arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
                for name in resolve_event_names(arguments[0], module):
                    yield name, calls_by_class[class_name]


def find_column_names(modules, table):
    """Return the first arguments of the `Column` calls in `Table(table, ...)`."""
    for module in modules:
        for call in find_nodes(module, ast.Call):
            if ast.unparse(call.func).endswith("Table") and call.args and getattr(call.args[0], "value", None) == table:
                definitions = [argument for argument in call.args if isinstance(argument, ast.Call)]
                return [column.args[0].value for column in definitions if ast.unparse(column.func).endswith("Column")]
    return None


@pytest.fixture(scope="module")
def modules():
    return [ast.parse(path.read_bytes()) for path in Path(bayesfilter.__file__).parent.rglob("*.py")]


@pytest.fixture(scope="module")
def string_literals(modules):
    return {constant.value for module in modules for constant in find_nodes(module, ast.Constant)}


@pytest.fixture(scope="module")
def log_events(modules):
    events = {}
    for name, call in find_events(modules):
        event = events.setdefault(name, {"levels": [], "keys": []})
        level = "error" if call.func.attr == "exception" else call.func.attr
        keys = {keyword.arg for keyword in call.keywords} - {None, "exc_info"} - UNPACKED_KEYS.get(name, set())
        event["levels"] = sorted({level, *event["levels"]})
        event["keys"] = sorted({*keys, *event["keys"]})
    return events


def test_no_log_event_is_added_or_removed(log_events):
    assert_same_case_names("log_events", log_events)


@pytest.mark.parametrize("event", list_cases("log_events"))
def test_log_event_is_unchanged(log_events, event):
    assert_case_matches("log_events", event, log_events)


@pytest.mark.parametrize("name", [*CONTRIBUTION_AND_TOKEN_NAMES, *LIMIT_NAMES, *RARE_ACTION_NAMES])
def test_machine_readable_name_is_in_the_source(string_literals, name):
    is_present = name in string_literals
    assert is_present


@pytest.mark.parametrize("table", IMAP_COLUMNS)
def test_imap_table_is_unchanged(modules, table):
    assert find_column_names(modules, table) == IMAP_COLUMNS[table]
