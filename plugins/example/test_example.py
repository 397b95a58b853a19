import bayesfilter_example
from bayesfilter.testing import make_message, tokens


def test_the_largest_sum_goes_into_a_bin():
    message = make_message("Pay $20 now and win $1,500!")
    assert tokens(bayesfilter_example, message) == {"largest sum:1024-2047"}


def test_only_the_configured_currencies_count():
    message = make_message("¥300 or $9")
    assert tokens(bayesfilter_example, message, currency_signs="¥") == {"largest sum:256-511"}


def test_text_without_money_gives_no_token():
    assert tokens(bayesfilter_example, make_message("See you at 10")) == set()
