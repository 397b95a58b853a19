"""A short run of each fuzz target, without atheris. `make fuzz` has the long runs."""

import random

import pytest

from tests import fuzzing
from tests.fuzz_messages import check_message
from tests.support.mail_grammar import MessageGenerator


@pytest.mark.parametrize("target_name", fuzzing.TARGETS)
def test_fuzz_target_passes_its_seed_inputs(target_name):
    for seed_input in fuzzing.iter_seed_inputs():
        fuzzing.TARGETS[target_name](seed_input)


def test_generated_messages_are_classified_without_a_fault():
    for seed in range(25):
        check_message(MessageGenerator(random.Random(seed)).make_message())
