"""The console in a real browser."""

import re
from itertools import product

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import mail
from tests.support.sink import wait_until
from tests.support.web import CONSOLE, PASSWORD, HttpClient, send_digests

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script>"
# Even headless, Chromium renders parts of its own toolbar as web pages, for over a second of CPU in each new context.
TOOLBAR_FEATURES = (
    "InitialWebUI",
    "PreloadTopChromeWebUI",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxFullPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
)
# --disable-features replaces Playwright's default list, so these entries of it are repeated.
BACKGROUND_FEATURES = ("HttpsUpgrades", "MediaRouter", "OptimizationHints", "PaintHolding", "Translate")
DISABLED_FEATURES = (*TOOLBAR_FEATURES, *BACKGROUND_FEATURES, "RenderDocument", "SpareRendererForSitePerProcess")
LOW_CPU_FLAGS = ("--disable-gpu", "--disable-software-rasterizer", f"--disable-features={','.join(DISABLED_FEATURES)}")
MAX_TAB_PRESSES = 40

expect.set_options(timeout=30_000)  # milliseconds; the default of 5 s can expire on a loaded machine

pytestmark = pytest.mark.xdist_group("browser")  # one worker runs them all, with one Chromium


@pytest.fixture
def daemon(installation, sink):
    return installation.serve(sink, **CONSOLE)


@pytest.fixture(scope="module")
def browser(require):
    """Not session-scoped: Playwright keeps an event loop running in this thread, which breaks async tests."""
    chromium = require("chromium")
    with sync_playwright() as playwright:
        offline_flag = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=chromium, args=[offline_flag, *LOW_CPU_FLAGS]) as browser:
            yield browser


@pytest.fixture
def page(daemon, browser):
    """A page that fails the test on a dialog, a request to another origin, or a Content-Security-Policy violation."""
    base_url = get_console_url(daemon)
    problems = []

    def record_dialog(dialog):
        problems.append(dialog.message)
        dialog.dismiss()

    def record_external_request(request):
        if not request.url.startswith(base_url):
            problems.append(request.url)

    def record_policy_violation(console_message):
        if "Content Security" in console_message.text:
            problems.append(console_message.text)

    with browser.new_context(base_url=base_url) as context:
        page = context.new_page()
        page.on("dialog", record_dialog)
        page.on("request", record_external_request)
        page.on("console", record_policy_violation)
        yield page
    assert problems == []


def get_console_url(daemon):
    return "http://{}:{}".format(*daemon.get_address("http"))


def open_digest_link(installation, sink, page, recipient):
    digest_text, _ = send_digests(installation, sink)[recipient]
    page.goto(re.search(r"http://\S+", digest_text)[0])


def sign_in(page):
    page.goto("/")
    page.get_by_label("password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="The last 7 days")).to_be_visible()


def activate_with_keyboard(page, text):
    """Focus the element with `text` using Tab, and activate it with Enter."""
    for _ in range(MAX_TAB_PRESSES):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
    pytest.fail(f"{text!r} was not focused after {MAX_TAB_PRESSES} Tab presses")


def test_operator_quarantine_review_workflow(installation, sink, daemon, page):
    false_positive = mail.compose_message(mail.generate_words("spam", 80), "winner of the raffle")
    with daemon.open_raw_client() as client:
        for message in (false_positive, *map(mail.make_spam, range(100, 160))):
            assert client.send(message) == 250
    sign_in(page)
    activate_with_keyboard(page, "Quarantine")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".item-list li")).to_have_count(11)
    page.get_by_role("searchbox").fill("Raffle")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    activate_with_keyboard(page, "winner of the raffle")
    expect(page.locator(".message-text mark[class^=spam]", has_text="casino").first).to_be_visible()
    waterfall_texts = page.locator(".waterfall .number").all_inner_texts()
    *contributions, total = (float(text.replace("−", "-")) for text in waterfall_texts)
    assert sum(contributions) == pytest.approx(total, abs=0.05)
    assert total == pytest.approx(installation.get_scores(false_positive)[0], abs=0.05)
    activate_with_keyboard(page, "Release")
    expect(page.locator(".notice [role=status]")).to_have_text("1 released and learnt as ham.")
    assert sink.last_content == b"X-Bayesfilter: released\r\n" + false_positive
    assert installation.count_examples()["ham"] == 41

    activate_with_keyboard(page, "Quarantine")
    page.get_by_label("All", exact=True).check()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator(".notice [role=status]")).to_have_text("50 moved to the trash.")
    assert len(installation.list_quarantine()) == 10
    assert len(sink.deliveries) == 1


def test_recipient_releases_message_through_digest_link(installation, sink, daemon, page):
    daemon.send(mail.make_gtube(7), ["ann@example.net", "bob@example.net"])
    installation.configure(console_url=get_console_url(daemon))
    open_digest_link(installation, sink, page, "ann@example.net")
    page.get_by_role("link", name="Test 7").click()
    page.get_by_role("button", name="Release", exact=True).click()
    expect(page.get_by_text("The quarantine is empty.")).to_be_visible()
    assert sink.deliveries[-1].recipients == [b"<ann@example.net>"]
    assert installation.list_quarantine()[0]["recipients"] == ["bob@example.net"]


def test_markup_from_mail_is_escaped(installation, daemon, page):
    installation.install_plugin("echo", "yield message.subject")
    installation.configure(disabled_plugins=["bigrams", "headers", "structure", "subject"])
    installation.run("rebuild")
    daemon.reload()
    html_part = f"Content-Type: text/html\n\n<img src=//tracker.example/x>{mail.GTUBE} {MARKUP.replace('<', '&lt;')}"
    message = mail.make_multipart("mixed", html_part, f'Content-Type: application/pdf; name="{MARKUP}"\n\nx')
    message = message.replace(b"A note", MARKUP.encode()).replace(b"ann@", MARKUP.encode() + b"@")
    installation.train("spam", message)
    daemon.send(message)
    quarantined_id = wait_until(lambda: installation.run_json("history"))[0]["id"]
    sign_in(page)
    min_counts_by_path = {
        "/quarantine": 2,
        f"/quarantine/{quarantined_id}": 7,
        "/history": 2,
        f"/history/{quarantined_id}": 3,
    }
    for path, min_count in min_counts_by_path.items():
        page.goto(path)
        assert page.inner_text("main").count(MARKUP) >= min_count, path
        expect(page.locator("main img, main script")).to_have_count(0)
    page.goto("/try")
    page.get_by_label("Message source").fill(f"Subject: </textarea>{MARKUP}\n\n{mail.generate_words('ham', 50)}")
    page.get_by_role("button", name="Learn as ham").click()
    expect(page.get_by_role("heading", name="Verdict: ham")).to_be_visible()
    expect(page.locator("main img, main script")).to_have_count(0)
    assert installation.count_examples()["ham"] == 41


def open_populated_quarantine(daemon, page, message_count):
    with daemon.open_raw_client() as client:
        for number in range(message_count):
            client.send(mail.make_gtube(number))
    sign_in(page)
    page.goto("/quarantine?order=newest")


def test_bulk_action_with_undo_uses_selection_preserved_across_navigation(installation, daemon, page):
    open_populated_quarantine(daemon, page, 12)
    for number in range(2, 12):
        page.get_by_label(f"Select Test {number}", exact=True).check()
    page.get_by_role("link", name="Test 0").click()
    daemon.send(mail.compose_message(mail.GTUBE, "An invoice"))
    page.go_back()
    expect(page.get_by_role("link", name="An invoice")).to_be_visible()
    page.reload()
    expect(page.get_by_text("10 selected")).to_be_visible()
    page.get_by_role("button", name="Delete as spam").dblclick()
    expect(page.locator(".notice [role=status]")).to_have_text("10 learnt as spam and moved to the trash.")
    assert [entry["subject"] for entry in installation.list_quarantine()] == ["An invoice", "Test 1", "Test 0"]
    expect(page.locator("input:checked")).to_have_count(0)
    activate_with_keyboard(page, "Undo")
    expect(page.locator(".item-list li")).to_have_count(13)
    assert installation.count_examples()["spam"] == 40


def test_enter_in_checkbox_does_not_submit_form(installation, sink, daemon, page):
    open_populated_quarantine(daemon, page, 3)
    posted_urls = []

    def record_post(request):
        if request.method == "POST":
            posted_urls.append(request.url)

    page.on("request", record_post)
    page.get_by_label("All", exact=True).check()
    page.get_by_label("All", exact=True).press("Enter")
    page.get_by_label("Select Test 1").press("Enter")
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator(".notice [role=status]")).to_contain_text("3 moved to the trash")
    page.goto("/rules")
    page.get_by_label("Sender").fill("@pest.example")
    page.get_by_label("Allow even if unauthenticated").press("Enter")
    page.get_by_role("button", name="Block").click()
    expect(page.locator(".notice")).to_contain_text("is now spam")
    assert len(posted_urls) == 2
    assert sink.deliveries == []
    assert installation.count_examples()["ham"] == 40


def test_release_returns_to_same_list_page_with_one_time_notice(installation, sink, daemon, page):
    open_populated_quarantine(daemon, page, 103)
    page.context.clear_cookies()
    list_path = "/quarantine?q=test&order=newest&page=3"
    page.goto(list_path)
    page.get_by_label("password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_text("101–103 of 103")).to_be_visible()
    page.get_by_role("link", name="Test 1", exact=True).click()
    page.get_by_role("button", name="Release", exact=True).dblclick()
    expect(page.locator(".notice")).to_have_text("1 released and learnt as ham.")
    assert page.url.endswith(list_path)
    assert len(sink.deliveries) == 1
    page.reload()
    expect(page.locator(".notice")).to_have_count(0)


def test_recipient_allows_sender_on_phone_viewport(installation, sink, daemon, page):
    author = "billing@a-rather-long-name.of-a-subdomain.example.com"
    installation.configure(authserv_ids=["mx"], console_url=get_console_url(daemon))
    daemon.reload()
    message = mail.replace_author(
        f"Your Bank <{author}>", mail.make_spam(), "Authentication-Results: mx; dkim=pass header.d=example.com\n"
    )
    daemon.send(message)
    page.set_viewport_size({"width": 360, "height": 640})
    open_digest_link(installation, sink, page, "bob@example.net")
    page.locator(".item-list a").click()
    expect(page.get_by_text(author)).to_be_in_viewport()
    expect(page.locator(".message-text")).to_be_in_viewport()
    expect(page.get_by_role("button", name="always allow")).to_be_in_viewport()
    assert not re.search(r"%|log-odds|\bham\b", page.inner_text("body"))
    page.get_by_role("button", name="always allow").click()
    expect(page.locator(".notice")).to_contain_text("now allowed")
    daemon.send(message + b"again\r\n")
    assert mail.get_verdict(sink.last_content) == "ham"
    page.get_by_role("link", name="Senders").click()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("There are no rules.")).to_be_visible()


# WCAG 2.2 AA: 1.4.3 contrast, 1.4.10 reflow and 2.5.8 target size, which exempts inline links.
AUDIT_SCRIPT = """() => {
  const context2d = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const luminance = (colours) => {
    for (const colour of colours) { context2d.fillStyle = colour; context2d.fillRect(0, 0, 1, 1); }
    const linear = [...context2d.getImageData(0, 0, 1, 1).data].map((channel) => channel / 255)
      .map((channel) => channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4);
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  };
  const problems = document.documentElement.scrollWidth > innerWidth ? ["horizontal overflow"] : [];
  for (const element of document.body.querySelectorAll("*")) {
    const box = element.getBoundingClientRect(), style = getComputedStyle(element), backgrounds = [];
    if (!box.width || box.right < 0) continue;
    for (let ancestor = element; ancestor; ancestor = ancestor.parentElement) {
      backgrounds.unshift(getComputedStyle(ancestor).backgroundColor);
    }
    const [back, front] = [luminance(backgrounds), luminance([element.matches("text") ? style.fill : style.color])];
    const hasText = [...element.childNodes].some((node) => node.nodeType == 3 && node.data.trim());
    if (hasText && Math.max(back / front, front / back) < 4.5) problems.push(`low contrast: ${element.outerHTML}`);
    const isTarget = element.matches("a, button, input, select, summary") && style.display != "inline";
    if (isTarget && Math.min(box.width, box.height) < 24) problems.push(`small target: ${element.outerHTML}`);
  }
  return problems;
}"""


def test_all_pages_pass_accessibility_audit(installation, sink, daemon, page):
    installation.train("spam", mail.make_ham(300))
    installation.run("block", "@pest.example")
    installation.configure(console_url="http://127.0.0.1:1")
    for message in (mail.make_ham(), mail.make_spam(100), mail.make_spam(101)):
        daemon.send(message)
    quarantined_id, trashed_id = (entry["id"] for entry in installation.list_quarantine())
    digest_link = send_digests(installation, sink)["bob@example.net"][1]
    HttpClient(daemon).call_api("DELETE", f"/quarantine/{trashed_id}")

    def audit_pages(*paths):
        for path in paths:
            page.goto(path)
            for scheme, width in product(("light", "dark"), (1200, 320)):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate(AUDIT_SCRIPT) == [], (path, scheme, width)

    audit_pages("/sign-in", "/link")
    sign_in(page)
    audit_pages(
        "/",
        "/quarantine",
        f"/quarantine/{quarantined_id}",
        "/bin",
        "/history",
        f"/history/{trashed_id}",
        "/history/none",
    )
    audit_pages("/lessons", "/rules", "/access", "/try")
    audit_pages(digest_link, f"/quarantine/{quarantined_id}", "/bin", "/rules")  # the link starts a recipient session
