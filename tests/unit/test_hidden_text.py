"""Detection of hidden, possibly hidden and visible text in HTML."""

import pytest

from bayesfilter import Message
from bayesfilter.testing import tokens
from bayesfilter_plugins import structure
from tests.support import mail
from tests.unit.helpers import classify_raw

SPAM_TEXT = mail.generate_words("spam", 60)
PADDING = mail.generate_words("ham", 900)


def make_styled(sheet, style=""):
    return f'<style>{sheet}</style><div class=outer><p class=inner id=only style="{style}">%s</p></div>'


HIDDEN = {
    "a closed details": "<details><summary></summary>%s</details>",
    "a second summary": "<details><summary></summary><summary>%s</summary></details>",
    "audio": "<audio controls>%s</audio>",
    "video": "<video><p style='display:block'>%s</p></video>",
    "a progress bar": "<progress>%s</progress>",
    "a closed dialog": "<dialog>%s</dialog>",
    "a popover": "<div popover>%s</div>",
    "an SVG definition": "<svg><defs><text>%s</text></defs></svg>",
    "not hovered": make_styled(".inner:not(:hover){display:none}"),
    "not focused": make_styled("div :not(:focus,:active){opacity:0}"),
    "an unvisited link": "<style>a:link{display:none}</style><a href=x>%s</a>",
    "a nested rule": make_styled(".outer{color:red;.inner{display:none}}"),
    "a nested rule with &": make_styled(".inner{.outer > &{display:none}}"),
    "a nested media query": make_styled(".inner{@media screen{display:none}}"),
    "a declaration before a nested rule": make_styled(".inner{display:none;b{color:red}}"),
    "a long selector": make_styled(".inner" + ":not(.a)" * 100 + "{display:none}"),
    "a deeply nested selector": make_styled(":is(:is(:is(.a,.inner),.b),.c){display:none}"),
    "a vendor prefix": make_styled("", "-webkit-transform:scale(0)"),
    "an inset": make_styled("", "position:absolute;inset:-9999px auto auto 0"),
    "a logical size": make_styled("", "block-size:0;overflow:hidden"),
    "a rare unit": make_styled("", "font-size:0vmin"),
    "the text's color as the background": make_styled("", "color:red;background:currentcolor"),
    "an escaped class": make_styled(".\\69nner{display:none}"),
    "a sheet in a comment": make_styled("<!-- #only{display:none} -->"),
    "a sheet without its last brace": make_styled(".inner{display:none"),
    "an invalid value after a valid one": make_styled("", "display:none;display:nonsense"),
    "a value padded with a comment": make_styled("", "display:/*" + "a" * 3000 + "*/none"),
}
POSSIBLY_HIDDEN = {
    "an unknown pseudo-class": make_styled(".inner:not(:popover-open){display:none}"),
    "a first line": make_styled(".inner::first-line{color:white}"),
    "a selector past the limit": make_styled("div" + ":not(.a)" * 1000 + " .inner{display:none}"),
    "a layer": make_styled("@layer a{.inner{display:none}}"),
    "a container query": make_styled("@container (width>0){.inner{display:none}}"),
    "a long media query": make_styled("@media " + "print," * 100 + "screen{.inner{display:none}}"),
    "an animation": make_styled("@keyframes a{to{opacity:0}}", "animation:a 0s forwards"),
    "a variable": make_styled("", "--a:hidden;visibility:var(--a)"),
    "a calculation": make_styled("", "position:absolute;left:calc(0px - 9999px)"),
    "a long number": make_styled("", "font-size:" + "0" * 200 + "1px"),
    "200 nested tables": "<table><td>" * 200 + "<p hidden>%s</p>",
    "an unclosed element among many": "<p><b hidden>" + "".join(f"<i a{index}>" for index in range(20)) + "</p><p>%s",
    "no line height": make_styled("", "line-height:0;overflow:hidden"),
    "a system color": make_styled("", "color:Canvas"),
    "a color without #": make_styled("", "color:ffffff"),
    "a logical margin": make_styled("", "margin-inline-start:-9999px"),
    "a transform on an inline element": "<span style='transform:scale(0)'>%s</span>",
    "SVG": "<svg><text display=none>%s</text></svg>",
    "a list of options": "<select><option><option>%s</select>",
}
OVER_LIMIT = {
    "a sheet past the tag limit": "<p class=a>%s</p>" + "<i></i>" * 5000 + "<style>.a{display:none}</style>",
    "a sheet past the work limit": make_styled("a{}" * 100_000 + ".inner{display:none}"),
}
VISIBLE = {
    "an open details": "<details open><summary></summary>%s</details>",
    "a summary": "<details><summary>%s</summary></details>",
    "an open dialog": "<dialog open>%s</dialog>",
    "on hover": make_styled(".inner:hover{display:none}"),
    "generated content": make_styled(".inner::before{display:none}"),
    "a value with a stray token": make_styled("", "display:none x;color:white x;opacity:0 0"),
    "a declaration inside a string": make_styled("", "content:'; display: none; '"),
    "a sheet in a template": "<template><style>p{display:none}</style></template><p>%s</p>",
    "a sheet in another language": "<style type=text/less>p{display:none}</style><p>%s</p>",
    "100 nested tables": "<table><td>" * 100 + "%s",
    "a display of two keywords": "<p hidden style='display:block flow'>%s</p>",
}


@pytest.mark.parametrize("case", HIDDEN)
def test_hidden_text_is_not_read(case):
    message = Message(mail.make_html("<p>seen</p>" + HIDDEN[case].replace("%s", "secret")))
    assert message.text.split() == ["seen"]
    assert message.html.hidden_text == "secret"


@pytest.mark.parametrize("case", POSSIBLY_HIDDEN)
def test_text_under_unevaluated_rule_is_possibly_hidden(case):
    message = Message(mail.make_html(POSSIBLY_HIDDEN[case].replace("%s", "secret")))
    assert "secret" in message.text
    assert "secret" not in message.certain_text


@pytest.mark.parametrize("case", VISIBLE)
def test_visible_text_is_certain(case):
    assert Message(mail.make_html(VISIBLE[case].replace("%s", "seen"))).certain_text.split() == ["seen"]


@pytest.mark.parametrize(
    "sheet", [".inner,:nonsense{display:none}", ".inner,.1a{display:none}", "}.inner{display:none}", ";p{opacity:0}"]
)
def test_invalid_css_rule_does_not_hide_text(sheet):
    assert Message(mail.make_html(make_styled(sheet) % "seen")).text.split() == ["seen"]


@pytest.mark.parametrize("case", OVER_LIMIT)
def test_style_sheet_over_limit_yields_token(case):
    message = Message(mail.make_html(OVER_LIMIT[case].replace("%s", "secret")))
    assert "secret" in message.text
    assert "secret" not in message.certain_text
    assert "too large or complex to read" in tokens(structure, message)


def test_hidden_padding_does_not_change_spam_verdict(classifier):
    markups = HIDDEN | POSSIBLY_HIDDEN
    verdicts = {}
    for case, markup in markups.items():
        raw = mail.make_html(f"<center>{SPAM_TEXT}</center>" + markup.replace("%s", PADDING))
        verdicts[case] = classify_raw(classifier, raw).verdict
    assert verdicts == dict.fromkeys(markups, "spam")


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("ca<div></div>sh", ["ca", "sh"]),
        ("ca<b><br></b>sh", ["ca", "sh"]),
        ("ca<div hidden></div><br style=display:none>sh", ["cash"]),
        ("ca<i style=font-size:0> </i>sh", ["cash"]),
        ("ca<div style=display:inline>sh</div>", ["cash"]),
        ("<ol><li>ca<li>sh</ol>", ["ca", "sh"]),
    ],
)
def test_only_rendered_breaks_separate_words(markup, expected):
    assert Message(mail.make_html(markup)).text.split() == expected
