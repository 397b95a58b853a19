"""Hostile mail stays within the limits on analysis."""

import resource
import subprocess
import sys
import tracemalloc

import pytest

from bayesfilter import Message
from bayesfilter.mail import limits
from tests.fuzz_messages import check_message
from tests.support.hostile import HOSTILE


def test_css_memory_is_bounded_when_rules_match_many_elements():
    message = Message(HOSTILE["long rules for many elements"](300_000))
    tracemalloc.start()
    try:
        assert message.html
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.long
def test_hostile_messages_parse_within_memory_limit():
    code = "from bayesfilter import Message\nfrom tests.support.hostile import HOSTILE\n"
    code += "for make_message in HOSTILE.values(): Message(make_message(200_000)).urls"

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (400_000_000, 400_000_000))

    subprocess.run([sys.executable, "-c", code], preexec_fn=limit_memory, env={"OPENBLAS_NUM_THREADS": "1"}, check=True)


@pytest.mark.parametrize(
    ("name", "max_part_count"), [("nested parts", limits.MAX_MIME_DEPTH + 1), ("many parts", limits.MAX_MIME_PARTS + 1)]
)
def test_mime_part_count_is_limited(name, max_part_count):
    assert len(Message(HOSTILE[name](900_000)).parts) == max_part_count


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("sibling selectors", 300),
        ("a long S/MIME tag", 600_000),
        ("unclosed quotes in From", 100),
        ("a long base", 50_000),
        ("pseudo-classes on ancestors", 45_000),
        ("repeated To", 30_000),
    ],
)
def test_small_hostile_message_takes_under_one_cpu_second(name, size):
    assert check_message(HOSTILE[name](size)) < 1
