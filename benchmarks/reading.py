"""HTML text extraction: accuracy with Chromium as the oracle, and CPU time compared with another checkout."""

import argparse
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from itertools import product
from operator import truediv
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from bayesfilter import Message
from bayesfilter.chunks import split_into_chunks
from bayesfilter.cli.output import print_table
from bayesfilter.evaluation.corpus import read_index
from bayesfilter.mail.charsets import decode_text
from bayesfilter.mail.folding import to_display_text
from tests.support import mail

VIEWPORT_WIDTHS = (1280, 375)
ROUND_COUNT = 5
MESSAGES_PER_CHUNK = 32
# Text is visible if part of it is on the page and unclipped, and its color differs from the background's.
VISIBLE_TEXT_SCRIPT = """() => {
  const isVisible = node => {
    let element = node.parentElement, range = document.createRange();
    if (!element.checkVisibility({opacityProperty: true, visibilityProperty: true})) return false;
    range.selectNode(node);
    let {left, right, top, bottom} = range.getBoundingClientRect(), background;
    const {color} = getComputedStyle(element);
    for (; element; element = element.parentElement) {
      const style = getComputedStyle(element), box = element.getBoundingClientRect();
      if (style.overflow != "visible" && style.display != "inline" && !element.matches("html, body")) {
        [left, top] = [Math.max(left, box.left), Math.max(top, box.top)];
        [right, bottom] = [Math.min(right, box.right), Math.min(bottom, box.bottom)];
      }
      if (style.backgroundImage != "none") background ??= "image";
      if (style.backgroundColor != "rgba(0, 0, 0, 0)") background ??= style.backgroundColor;
    }
    const hasContrast = color != (background ?? "rgb(255, 255, 255)") && !/^rgba.*, 0.$/.test(color);
    return hasContrast && right - Math.max(left, 0) > 0 && bottom - Math.max(top, 0) > 3;
  };
  const walker = document.createTreeWalker(document.documentElement);
  let text = "", lastBox, node;
  while ((node = walker.nextNode())) {
    if (node.nodeName == "BR") text += " ";
    if (node.nodeType != Node.TEXT_NODE || (node.data.trim() && !isVisible(node))) continue;
    let box = node.parentElement;
    while (getComputedStyle(box).display == "inline" && box.parentElement) box = box.parentElement;
    text += (box == lastBox ? "" : " ") + node.data;
    lastBox = box;
  }
  return text;
}"""
# For each input line of NUL-separated paths, prints the CPU seconds to extract their text. It also runs in the other
# checkout, so it must use only the public API.
TIMING_SCRIPT = """
import sys, time
from bayesfilter import Message
Message(b"Content-Type: text/html\\n\\n<p style='color:red'>a").text
for line in sys.stdin:
    mails = [open(path, "rb").read() for path in line.rstrip().split("\\0")]
    start = time.process_time()
    for raw in mails:
        Message(raw).text
    print(time.process_time() - start, flush=True)
"""


def extract_words(text):
    return set(re.findall(r"\w+", to_display_text(text).lower()))


def compare_with_chromium(page, paths):
    """Return the number of words that Chromium shows, the share of them extracted, and the share of extra words."""
    visible_count = matched_count = extracted_count = 0
    for path in paths:
        parts = [part for part in Message(Path(path).read_bytes()).parts if part.content_type == "text/html"]
        if not parts:
            continue
        markup = decode_text(parts[0].content, parts[0].charset)
        page.set_content(markup, wait_until="domcontentloaded")
        visible_words = set()
        for width in VIEWPORT_WIDTHS:
            page.set_viewport_size({"width": width, "height": 900})
            visible_words |= extract_words(page.evaluate(VISIBLE_TEXT_SCRIPT))
        extracted_words = extract_words(Message(mail.make_html(markup)).text)
        visible_count += len(visible_words)
        extracted_count += len(extracted_words)
        matched_count += len(visible_words & extracted_words)
    return visible_count, f"{matched_count / visible_count:.2%}", f"{1 - matched_count / extracted_count:.2%}"


def time_two_passes(checkouts, paths):
    """Return each checkout's CPU seconds for two passes. They are interleaved, as the machine's speed varies."""
    seconds = {checkout: [0.0, 0.0] for checkout in checkouts}
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = {
            checkout: stack.enter_context(
                subprocess.Popen([find_python(checkout), "-c", TIMING_SCRIPT], cwd=checkout, **pipes)
            )
            for checkout in checkouts
        }
        for pass_index, chunk, checkout in product((0, 1), split_into_chunks(paths, MESSAGES_PER_CHUNK), checkouts):
            print("\0".join(map(os.path.abspath, chunk)), file=processes[checkout].stdin, flush=True)
            seconds[checkout][pass_index] += float(processes[checkout].stdout.readline())
    return seconds


def find_python(checkout):
    return Path(checkout, ".venv/bin/python").absolute()


def compare_times(other_checkout, paths):
    """Yield table rows of a message's CPU time: in a new process, and then with its templates cached."""
    rounds = [time_two_passes([".", other_checkout], paths) for _ in range(ROUND_COUNT)]
    for pass_index, name in enumerate(("in a new process", "with warm caches")):
        current_times, other_times = (
            [seconds[checkout][pass_index] for seconds in rounds] for checkout in (".", other_checkout)
        )
        ratio = median(map(truediv, current_times, other_times))
        yield name, *(round(1e6 * median(times) / len(paths)) for times in (current_times, other_times)), f"{ratio:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path)
    parser.add_argument("--against", metavar="CHECKOUT", help="also time the first corpus here and there, in its .venv")
    arguments = parser.parse_args()
    corpora = {index.parent.name: [path for _, path, _ in read_index(index)] for index in arguments.indexes}
    with sync_playwright() as playwright:
        offline_flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline_flags)
        page = browser.new_context(offline=True, java_script_enabled=False).new_page()
        page.route("**/*", lambda route: route.abort())
        rows = [(name, *compare_with_chromium(page, paths)) for name, paths in corpora.items()]
    print_table(("Corpus", "distinct words shown", "of those, read", "of those read, not shown"), rows)
    if arguments.against:
        print()
        rows = compare_times(arguments.against, next(iter(corpora.values())))
        print_table(("Text extraction", "µs here", "µs there", "ratio"), rows)


if __name__ == "__main__":
    main()
