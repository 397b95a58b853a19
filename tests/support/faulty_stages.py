"""A plugin that makes parsing fail on marked messages, as a fault in a native library would."""

from tests.support import mail

PREAMBLE = """
import ctypes, re, signal, turbohtml
from bayesfilter.isolation import monitor
from bayesfilter.mail import message as message_module

monitor.STAGE_CPU_SECONDS = 1.0
parse_html, fold_text = turbohtml.parse, message_module.to_display_text

def parse_or_fail(markup, **options):
    if "fault:crash" in markup:
        ctypes.string_at(0)
    if "fault:hang" in markup:
        # If the stage's CPU timer is running, make it expire soon. On a loaded machine the supervisor would
        # otherwise kill the worker first, and attribute the stall to starvation.
        if signal.getitimer(signal.ITIMER_PROF)[0]:
            signal.setitimer(signal.ITIMER_PROF, 0.05)
        re.match("(a+)+b", "a" * 99)
    return parse_html(markup, **options)

def fold_or_fail(text):
    if "fault:exception" in text:
        raise ZeroDivisionError("outside any stage")
    return fold_text(text)

turbohtml.parse, message_module.to_display_text = parse_or_fail, fold_or_fail
"""


def install_faults(installation):
    installation.install_plugin("faults", "return []", PREAMBLE)


def make_faulty(fault, label="spam"):
    return mail.make_html(f"<p>fault:{fault} {mail.generate_words(label, 80)}</p>")
