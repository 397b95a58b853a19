"""The API that docs/plugins.md describes. The plugin in `scenario` covers the hooks and their argument names."""

import inspect
from types import ModuleType

import pytest

import bayesfilter
from bayesfilter import testing
from tests.golden.golden_files import assert_case_matches, assert_same_case_names, list_cases
from tests.golden.scenario import HTML_MESSAGE

MESSAGE_ATTRIBUTES = ("subject", "text", "certain_text", "all_received", "urls", "limits_reached", "raw")
PART_ATTRIBUTES = ("content_type", "sniffed_type", "charset", "encoding", "filename", "size", "content")
HTML_ATTRIBUTES = ("links", "images", "tags", "hidden_text", "alt_text")
ENVELOPE_ATTRIBUTES = ("sender", "recipients", "client", "helo", "login")
SENDER_ATTRIBUTES = ("address", "name", "domain", "site", "results", "is_authenticated", "is_ours", "is_suspect")


def convert_to_json(value):
    if isinstance(value, bytes | memoryview):
        return {"bytes": bytes(value).decode()}
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    return value


def read_attributes(instance, names):
    return {name: convert_to_json(getattr(instance, name)) for name in names}


def describe_signature(function):
    """Return the parameters' names, kinds and defaults. Annotations can name internal types, so they are omitted."""
    parameters = inspect.signature(function).parameters.values()
    return [f"{parameter.replace(annotation=parameter.empty)} ({parameter.kind.name})" for parameter in parameters]


def describe_headers(headers):
    return read_attributes(headers, ("names", "spellings", "lines")) | {
        "get": headers.get(name="SUBJECT"),
        "get_all": convert_to_json(headers.get_all(name="to")),
        "items": convert_to_json(list(headers.items())),
        "contains": "From" in headers,
        "getitem": headers["From"],
        "undecoded": headers.undecoded("subject"),
    }


def extract_sample_tokens():
    @bayesfilter.hookimpl
    def extract_features(message, sender):
        yield sender.site
        yield bayesfilter.binned("links", 5)
        yield bayesfilter.Words(message.text, pairs=True, labelled=False, limit=10)
        yield bayesfilter.FixedEvidence("on our list", 0.01)

    plugin = ModuleType("sample")
    plugin.extract_features = extract_features
    return sorted(testing.tokens(plugin, testing.make_message("Hello big world", from_="ann@mail.example.org")))


@pytest.fixture(scope="module")
def plugin_api():
    envelope = bayesfilter.Envelope("<ann@example.org>", ("<bob@example.net>",), "192.0.2.1", "client.example", "ann")
    message = bayesfilter.Message(b"Received: by localhost\r\n" + HTML_MESSAGE, envelope)
    cases = {
        "__all__": sorted(bayesfilter.__all__),
        "message": read_attributes(message, MESSAGE_ATTRIBUTES),
        "message.stage_errors": sorted(message.stage_errors),
        "message.headers": describe_headers(message.headers),
        "message.parts": [read_attributes(part, PART_ATTRIBUTES) for part in message.parts],
        "message.parts, headers": [part.headers.names for part in message.parts],
        "message.html": read_attributes(message.html, HTML_ATTRIBUTES),
        "message.html.links": [read_attributes(link, ("url", "text")) for link in message.html.links],
        "message.envelope": read_attributes(message.envelope, ENVELOPE_ATTRIBUTES),
        "sender": read_attributes(bayesfilter.Sender("ann@mail.example.org", "Ann", "example.org"), SENDER_ATTRIBUTES),
        "host_of": bayesfilter.host_of("https://WWW.Example.org/path"),
        "site_of": bayesfilter.site_of("www.example.co.uk"),
        "testing.tokens": extract_sample_tokens(),
    }
    for name in ("Envelope", "FixedEvidence", "Sender", "Words", "binned", "host_of", "site_of"):
        cases[f"signature of {name}"] = describe_signature(getattr(bayesfilter, name))
    for name in ("make_message", "tokens"):
        cases[f"signature of testing.{name}"] = describe_signature(getattr(testing, name))
    return cases


def test_no_case_is_added_or_removed(plugin_api):
    assert_same_case_names("plugin_api", plugin_api)


@pytest.mark.parametrize("case", list_cases("plugin_api"))
def test_plugin_api_is_unchanged(plugin_api, case):
    assert_case_matches("plugin_api", case, plugin_api)
