"""Messages that are expensive to process. Each value of `HOSTILE` builds one from an approximate size in bytes."""

from tests.support.documents import (
    make_attachment,
    make_doc,
    make_docx,
    make_pdf,
    make_rtf,
    make_run,
    make_signed_message,
    make_tnef,
)
from tests.support.mail import compose_message, make_html, make_multipart


def repeat_to_size(unit, size):
    return unit * max(1, size // len(unit.encode().replace(b"\n", b"\r\n")))


def repeat_numbered(template, size):
    block = "".join(template.format(n=index) for index in range(1 + min(size, 2_000_000) // (len(template) + 6)))
    return repeat_to_size(block, size)


def make_nested(header, size):
    levels = "".join(header.format(n=index) for index in range(1500))
    return compose_message(repeat_to_size("--\n", size - 2 * len(levels)), headers=levels)


def make_with_header(name, value):
    return compose_message("text", headers=f"{name}: {value}\n")


def make_encoded(encoding, body):
    return compose_message(body, headers=f"Content-Transfer-Encoding: {encoding}\n")


def make_with_attachments(content, size):
    return make_multipart("mixed", repeat_to_size(make_attachment(content) + "\n--edge\n", size))


def make_styled(rules, elements, size):
    return make_html(
        f"<style>{repeat_numbered(rules, min(size // 2, 6000))}</style><i></i>" + repeat_to_size(elements, size - 7000)
    )


HOSTILE = {
    "nested parts": lambda size: make_nested("Content-Type: multipart/mixed; boundary=b{n}x\n\n--b{n}x\n", size),
    "nested messages": lambda size: make_nested("Content-Type: message/rfc822\n\n", size),
    "nested encoded messages": lambda size: make_nested(
        "Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n", size
    ),
    "many parts": lambda size: make_multipart("mixed", repeat_to_size("\nx\n--edge\n", size)),
    "many HTML parts": lambda size: make_multipart(
        "mixed", repeat_to_size("Content-Type: text/html\n\n<p>x\n--edge\n", size)
    ),
    "parts with many headers": lambda size: make_multipart(
        "mixed", repeat_to_size("a:\n" * 200 + "\nx\n--edge\n", size)
    ),
    "near boundaries": lambda size: make_multipart("mixed", repeat_to_size("--edg\n", size)),
    "many parameters": lambda size: make_with_header("Content-Type", "text/plain" + repeat_to_size('; a*1*="\\', size)),
    "spaced parameters": lambda size: make_with_header(
        "Content-Type", "text/plain;" + repeat_to_size(" " * 50 + "a" * 39, size) + "="
    ),
    "many headers": lambda size: compose_message("text", headers=repeat_numbered("h{n}:\n", size)),
    "a folded header": lambda size: make_with_header("To", repeat_to_size("a@\n ", size)),
    "encoded words": lambda size: compose_message("text", repeat_to_size("=?a?b?QQ?= =?b?q?=?= ", size)),
    "many encoded senders": lambda size: compose_message(
        "text", headers=repeat_to_size("From: " + "=?a?b?QQ?=x" * 200 + "\n", size)
    ),
    "unclosed tags": lambda size: make_html(repeat_numbered("<b a{n}>", size // 2) + repeat_to_size("<p>x", size // 2)),
    "nested divs": lambda size: make_html(repeat_to_size("<div>", size)),
    "stray end tags": lambda size: make_html("<b>" * 4000 + repeat_to_size("</i>", size - 12_000)),
    "bare brackets": lambda size: make_html(repeat_to_size("<", size)),
    "many attributes": lambda size: make_html(f"<p {repeat_numbered('a{n} ', size)}>"),
    "entities": lambda size: make_html(repeat_to_size("&lt;", size)),
    "many styles": lambda size: make_html(repeat_numbered('<i style="color:{n};top:1;left:2">x</i>', size)),
    "a huge style sheet": lambda size: make_html(
        f"<style>{repeat_numbered('.a{n},b,*{{color:red}}', size // 2)}</style>"
        + repeat_numbered('<b class="a{n} a1 a2">x', size // 2)
    ),
    "long rules for many elements": lambda size: make_html(
        f"<style>.a{{{'color:red;' * 200}}}</style>"
        + repeat_numbered('<b class="a a a a a a a a a a" style="{n}"></b>', size)
    ),
    "formatting in every block": lambda size: make_html(
        "<p>" + repeat_numbered("<b a{n}>", min(size // 2, 15_000)) + repeat_to_size("</p><p>x", size // 2)
    ),
    "chained selectors": lambda size: make_styled("i div div div div div div p, a{n} {{color:red}}", "<div><p>x", size),
    "searching selectors": lambda size: make_styled(":has(:has(a{n})) ~ p:nth-child(2) {{top:1}}", "<div><p>x", size),
    "nested style rules": lambda size: make_html(f"<style>{repeat_to_size('@media all{', size)}</style>x"),
    "nested style values": lambda size: make_html(repeat_numbered('<p style="color:' + "a(" * 140 + '{n}">x', size)),
    "conditional comments": lambda size: make_html(repeat_to_size("<!--[if mso]><b>x<xml><![endif]-->", size)),
    "sibling selectors": lambda size: make_html(
        "<style>q" + "~*" * 14 + "{color:red}</style><b><q></b>" + repeat_to_size("<br>x", size)
    ),
    "selectors on copied attributes": lambda size: make_html(
        f"<style>{repeat_numbered('[title*=aab{n} i]{{color:red}}', 20_000)}</style><p><b title={'a' * (size // 50)}>"
        + "<p>x" * 2000
    ),
    "a parent with many attributes": lambda size: make_html(
        f"<style>{repeat_numbered('#a>:not(n{n}){{color:red}}', 3000)}</style><i id=a></i>"
        f"<p {repeat_numbered('a{n} ', size // 3)}>" + "<br>x" * 4000
    ),
    "pseudo-classes on ancestors": lambda size: make_html(
        f"<style>{repeat_numbered(':nth-last-of-type(9{n}) *{{color:red}}', 9000)}</style>"
        + repeat_to_size("<div>x", size)
    ),
    "copied classes": lambda size: make_html(
        f"<style>{repeat_numbered('.a b:not(.n{n}){{color:red}}', 20_000)}</style><p><b class='{'a ' * (size // 100)}'>"
        + "<p><b>x" * 1500
    ),
    "copied links": lambda size: make_html(
        f"<p><a href=//{'a' * (size // 3)} style={'b' * (size // 3)}>" + "<p>x" * 4000
    ),
    "many rules for many styles": lambda size: make_html(
        f"<style>{repeat_numbered('@media (max-width:{n}0px){{i{{opacity:.9{n};color:#{n}}}}}', 2500)}</style>"
        + repeat_numbered('<i style="font-size:.9{n}em">x', size)
    ),
    "media queries": lambda size: make_html(
        f"<style>{repeat_numbered('@media {n}' + ',(a)' * 70 + '{{}}', size)}</style>x"
    ),
    "rules nested in a long selector": lambda size: make_html(
        f"<style>{repeat_to_size('[a],', size // 2)}p{{{repeat_to_size('a:b;i{c:d}', 100_000)}}}</style><p>x"
    ),
    "a long nested selector": lambda size: make_html(f"<style>p{{{repeat_to_size(',', size)}{{a:b}}}}</style><p>x"),
    "color functions": lambda size: make_html(
        repeat_numbered('<p style="background:' + "hsl(1 2 3) " * 9 + '{n}">x', size)
    ),
    "short declarations": lambda size: make_html(repeat_numbered('<p style="' + "top:{n}1;" * 20 + '">x', size)),
    "a long base": lambda size: make_html(
        f"<base href=//{'ü' * 3900}>" + repeat_numbered("<a href={n}><img src={n}>", size)
    ),
    "long hosts with a base": lambda size: make_html(
        "<base href=//a.b>" + repeat_numbered("<a href=//{n}" + "".join(map(chr, range(0x4E00, 0x5A00))) + ">", size)
    ),
    "unclosed quotes in From": lambda size: (
        b'From: "' + b'\\"' * 8000 + b"\r\n" + compose_message(repeat_to_size("a ", size))
    ),
    "unclosed brackets in From": lambda size: (
        b"From: " + b'<"(")' * 3200 + b"\r\n" + compose_message(repeat_to_size("a ", size))
    ),
    "repeated To": lambda size: compose_message(
        "text", headers="To: " + "=?a?b?YQ?= =?b?b?YQ?= " * 700 + "\n" + repeat_to_size("To: =?\n", min(size, 30_000))
    ),
    "words in wrong charsets": lambda size: compose_message(
        "text", headers=repeat_to_size("Cc:" + "=?a?b?//4A/w?=x" * 900 + "\n", size)
    ),
    "parts in wrong charsets": lambda size: make_multipart(
        "mixed", repeat_to_size("Content-Transfer-Encoding: base64\n\n" + "4ODh" * 500 + "\n--edge\n", size)
    ),
    "binary text": lambda size: compose_message(
        "\1\2\3\4" * 300 + repeat_numbered(" a b c d" + "e" * 30 + "{n}", size)
    ),
    "false boundaries": lambda size: make_multipart("mixed", repeat_to_size("--edgex\n", size)),
    "split letters": lambda size: compose_message(repeat_to_size("a b.c ", size)),
    "a long S/MIME tag": lambda size: make_with_attachments(
        make_signed_message(b"a")[:13] + b"\x1f" + b"\xff" * min(size // 2, 300_000), size
    ),
    "Word: many runs": lambda size: make_with_attachments(make_docx(make_run("a") * 100_000), size),
    "Word: many long texts": lambda size: make_with_attachments(make_docx(make_run("a" * 500_000)), size),
    "PDF: a predictor": lambda size: make_with_attachments(
        make_pdf("a", drawing=b"\4" * 480_000).replace(b"Decode", b"Decode/DecodeParms<</Predictor 12/Columns 1000>>"),
        size,
    ),
    "Word: many files": lambda size: make_with_attachments(make_doc("a"), size),
    "RTF: groups": lambda size: make_with_attachments(make_rtf(r"{\u1?\'e0}" * (min(size, 2_000_000) // 20)), size),
    "PDF: many files": lambda size: make_with_attachments(make_pdf("a"), size),
    "PDF: drawings": lambda size: make_with_attachments(make_pdf("a", drawing=b"0 0 m " * 80_000), size),
    "PDF: text": lambda size: make_with_attachments(make_pdf("a" * 500_000), size),
    "PDF: a bomb": lambda size: make_with_attachments(make_pdf("a", drawing=b" " * min(100 * size, 50_000_000)), size),
    "PDF: no table": lambda size: make_with_attachments(
        b"%PDF-1.4\n" + b"1 0 obj " * (min(size, 4_000_000) // 12) + b"startxref\n9\n%%EOF", size
    ),
    "TNEF attributes": lambda size: make_with_attachments(make_tnef("a", min(size, 4_000_000) // 20), size),
    "nested S/MIME": lambda size: make_with_attachments(
        make_signed_message(
            make_attachment(make_signed_message(b"\r\n" + b"a" * (min(size, 1_000_000) // 3))).encode()
        ),
        size,
    ),
    "calendar lines": lambda size: compose_message(
        repeat_to_size("SUMMARY;" + '""' * 20 + ":</a\n ", size), headers="Content-Type: text/calendar\n"
    ),
    "PGP armour": lambda size: compose_message("-----BEGIN PGP A-----\n" + repeat_to_size("A" * 40 + "-\n", size)),
    "redirectors": lambda size: make_html(
        repeat_numbered('<a href="//{n}.google.com/url?' + "q=//google.com/url?" * 100 + '">a</a>', size)
    ),
    "international hosts": lambda size: make_html(
        repeat_numbered('<a href="//{n}' + "ü." * 100 + 'de">a{n}.de</a>', size)
    ),
    "bare domains": lambda size: compose_message(repeat_numbered("a." * 60 + "b{n}.com ", size)),
    "overrides": lambda size: compose_message(repeat_to_size("\u202ea\u202db", size)),
    "overlaid words": lambda size: compose_message(repeat_to_size("a\u0336 ", size)),
    "nested links": lambda size: make_html(repeat_to_size('<a href="//a.b">' + "x&lt;" * 20, size)),
    "many URLs": lambda size: compose_message(repeat_numbered("http://{n}.a/ www.a{n} ", size)),
    "tiny words": lambda size: compose_message(repeat_to_size("a.", size)),
    "combining marks": lambda size: compose_message(
        repeat_to_size("\u0301\u0316", size), repeat_to_size("\u0301\u0316", min(size // 10, 90_000))
    ),
    "expanding characters": lambda size: compose_message(repeat_to_size("\ufdfa", size)),
    "mixed scripts": lambda size: compose_message(repeat_to_size("aа ", size)),
    "invisible characters": lambda size: compose_message(repeat_to_size("a\u200b", size)),
    "every character": lambda size: compose_message(repeat_to_size("".join(map(chr, range(0x20000, 0x30000))), size)),
    "mbox quoting": lambda size: compose_message(repeat_to_size(">>>>>>>>>From \n", size)),
    "blank lines": lambda size: compose_message(repeat_to_size("\n", size)),
    "lone dots": lambda size: compose_message(repeat_to_size(".\n", size * 3 // 4)),
    "padded base64": lambda size: make_encoded("base64", repeat_to_size("QQ=\n", size)),
    "soft breaks": lambda size: make_encoded("quoted-printable", repeat_to_size("= \n", size)),
    "framing: bare line feeds": lambda size: compose_message("") + b"\n" * (size // 2) + b"\r\n",
    "framing: bare line feeds and dots": lambda size: compose_message("") + b"\n.." * (size // 4) + b"\r\n",
    "framing: bare returns": lambda size: compose_message(repeat_to_size("\r.", size // 2)),
    "framing: verdict headers": lambda size: b"X-Spam-Flag:\r\na:\r\n" * 9000 + b"a:\r\n" * (size // 4 - 41_000),
}
