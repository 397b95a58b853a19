"""Generates random messages from a grammar of MIME, addresses, charsets, HTML, selectors and CSS.

Any fragment may be corrupted, or repeated thousands of times, which is what exposes super-linear code.
"""

import base64
import encodings.aliases
import quopri
import re
from functools import cache

import webencodings

from bayesfilter.mail.html.values import PROPERTIES
from tests.support import documents
from tests.support.mailboxes import make_zip

MAX_FRAGMENT_CHARACTERS = 1_200_000
_MAX_DEPTH = 9
_SYMBOL = re.compile(r"\$([a-z_]+);")


def _split_rule(alternatives):
    return alternatives.split("¦")


# `$name;` is a non-terminal. Deep in a derivation, only each rule's first alternative is taken.
GRAMMAR = {
    "word": _split_rule(
        "prize¦a¦b¦Grüße¦скидка¦無料¦f r e e¦c.a.s.h¦a\u0336¦\u202eab¦\ufdfa¦pаy¦İ¦ſ¦ı¦𝐜¦\0¦\x1b$B¦w$serial;"
    ),
    "text": _split_rule("$word;¦$word; $text;¦$url; ¦$word;\n¦>From $word;\n¦-----BEGIN PGP A-----\n$text;"),
    "number": _split_rule("0¦1¦-1¦.5¦12¦100¦-9999¦1e999¦-1e999¦1e-999¦+0¦$number;0¦$serial;¦" + "9" * 110),
    "length": _split_rule("0¦$number;¦$number;px¦$number;em¦$number;%¦$number;vw¦$number;deg¦$number;x"),
    "keyword": _split_rule(
        "none¦hidden¦block¦inline¦table¦inherit¦initial¦absolute¦auto¦white¦currentcolor¦rtl¦a¦from"
    ),
    "function": _split_rule("rgb¦rgba¦hsl¦hwb¦lab¦oklch¦color¦rect¦inset¦circle¦scale¦translate¦matrix¦var¦calc¦url"),
    "arguments": _split_rule(
        "$length;¦¦$length;,$length;,$length;¦$length; $length; $length;¦$token; $token; $token;/$token;"
        "¦$length;,$length;,$length;,$length;¦srgb $length; $length; $length;¦$value;"
    ),
    "token": _split_rule(
        "$keyword;¦$keyword;¦$keyword;¦0¦0¦$length;¦$length;¦$function;($arguments;)"
        "¦#fff¦#$number;¦'$word;'¦\"¦\\6e one¦\\¦/**/¦(¦)¦[¦{¦,¦/¦U+1-f¦@a"
    ),
    "value": _split_rule("$token;¦$token;¦$function;($arguments;)¦$token; $value;"),
    "property": [*sorted(PROPERTIES), "d\\69splay", "--a", "COLOR", "\\", "content"],
    "declarations": _split_rule("$property;:$value;;¦$property;:$value; !important;¦$declarations;$declarations;"),
    "name": _split_rule("a¦b¦A¦n$serial;¦1a¦\\31 ¦é¦-"),
    "simple_selector": _split_rule(
        "*¦$tag;¦.$name;¦#$name;¦[$attribute_name;]¦[class*=$name; i]¦[href$='$word;']¦:hover¦:link¦:scope¦:root¦&"
        "¦::before¦::first-line¦:empty¦:dir(rtl)¦:lang($name;)¦:checked¦:default¦:nth-last-of-type($number;n+$number;)"
        "¦:nth-child(2n of $selector;)¦:not($selector;)¦:is($selector;)¦:has($combinator;$selector;)¦:where($selector;)"
    ),
    "combinator": _split_rule(" ¦>¦~¦+¦¦,¦|"),
    "step": _split_rule("$simple_selector;$combinator;"),
    "selector": _split_rule("$simple_selector;¦$step;$simple_selector;¦$step;$step;$selector;"),
    "query": _split_rule(
        "screen¦(max-width:$length;)¦($length;<width<$length;)¦not $query;¦$query; and $query;¦($value;)¦,"
    ),
    "rule": _split_rule(
        "$selector;{$declarations;}¦$selector;{display:none}¦$rule;$rule;¦$selector;{$declarations;$rule;}"
        "¦@media $query;{$rule;}¦@supports (a:b){$rule;}¦@import '$word;';¦$selector;{¦}¦/*¦<!--"
    ),
    "tag": _split_rule(
        "p¦div¦b¦i¦a¦font¦span¦br¦table¦tr¦td¦li¦details¦summary¦audio¦select¦option¦svg¦math¦template¦textarea¦bdo"
        "¦img¦base¦body¦html¦form¦input¦frameset¦nobr¦button¦t$serial;"
    ),
    "attribute_name": _split_rule("class¦id¦style¦href¦hidden¦dir¦open¦size¦alt¦background¦a$serial;"),
    "attribute": _split_rule(
        ' class="$name; "¦ id=$name;¦ style="$declarations;"¦ style="$declarations;"¦ href="$url;"¦ src="$url;"'
        '¦ bgcolor="$token;"¦ color="$token;"¦ $attribute_name;¦ $attribute_name;="$word;"¦$attribute;$attribute;'
    ),
    "start_tag": _split_rule("<$tag;>¦<$tag;$attribute;>¦<$tag;$attribute;$attribute;>"),
    "html": _split_rule(
        "$text;¦$html;$html;¦$html;$html;$html;¦$start_tag;$html;¦$start_tag;$word;¦$start_tag;$html;</$tag;>¦</$tag;>"
        "¦<style>$rule;</style>$html;¦<style media='$query;'>$rule;</style>$html;¦<!--$text;-->¦&$word;;¦<"
        "¦<!--[if mso]>$html;<![endif]-->¦<!--[if !mso]><!-->¦<meta charset=$charset;>¦<base href='$url;'>"
    ),
    "styled_text": _split_rule('<p style="$property;:$token; $token;">x<p style="$property;:$value;">x'),
    "chain": _split_rule("$combinator;*¦$combinator;$simple_selector;"),
    "document": [
        "<style>$rule;$rule;</style><div class='a b'><p id=a><b><i>$html;$start_tag;$html;$html;",
        "<style>$simple_selector;$chain;{color:red}</style>" + "<div>" * 30 + "<q></q>" + "<br>" * 40 + "<p>x$html;",
        "$styled_text;" * 15,
        "$html;$html;",
    ],
    "pdf_filter": _split_rule(
        "/FlateDecode¦/LZWDecode¦[/FlateDecode/ASCII85Decode]¦[/FlateDecode/RunLengthDecode]"
        "¦/FlateDecode/DecodeParms<</Predictor 12/Columns $number;>>¦/FlateDecode/DecodeParms<</Predictor 2>>"
    ),
    "label": _split_rule("a.¦www.¦xn--$name;.¦ü.¦$number;.¦$word;.¦%41.¦.¦a--b-"),
    "domain": _split_rule("a.example¦$label;$label;com¦$label;example¦[::1]¦$number;"),
    "redirector": _split_rule(
        "www.google.com/url?q=¦urldefense.com/v3/__¦a.safelinks.protection.outlook.com/?url=¦bing.com/?u=a1aHR0"
        "¦$label;translate.goog/?_x_tr_enc=0,1&_x_tr_hp=¦protect.mimecast.com/s/a?domain=¦url.avanan.click/___"
    ),
    "path": _split_rule("/a¦$path;$path;¦?u=$url;¦*¦**A¦__;$word;¦%$number;¦/../¦\\¦___¦&"),
    "url": _split_rule(
        "http://$domain;¦https://$domain;$path;¦https://$redirector;$url;$path;¦$domain;¦$path;¦//a@$domain;"
    ),
    "charset": sorted({*webencodings.LABELS, *encodings.aliases.aliases})[::5]
    + _split_rule("utf-8¦utf-7¦utf-16¦iso-2022-jp¦euc-jp¦us-ascii¦latin1¦ibm437¦İbm437¦ıbm850¦cp932¦hex¦$word;") * 8,
    "encoded_word": _split_rule("=?$charset;?q?$word;=FF?= ¦=?$charset;?b?GyRC/+8?= ¦=?$charset;*a?q?+2AA-?=¦=?"),
    "phrase": _split_rule('$word; ¦"$phrase;"¦($phrase;)¦$encoded_word;¦"¦\\"¦(¦\\(¦<¦<"¦@¦\\¦\n ¦$phrase;$phrase;'),
    "address": _split_rule(
        "$word;@$domain;¦$phrase;<$address;>¦$phrase;@$domain;¦$address;,$address;¦$word;:$address;;"
    ),
    "parameter": _split_rule(
        "; name=$word;.doc¦; name*=$charset;''%FF¦; name*$number;=\"$phrase;\"¦; format=flowed; delsp=yes"
    ),
    "result": _split_rule(
        "; dkim=pass header.d=$domain;¦; spf=pass smtp.mailfrom=$address;¦; dmarc=fail ($phrase;)¦$phrase;"
    ),
    "header": _split_rule(
        "From: $address;\n¦From: $phrase;$phrase;\n¦To: $address;\n¦Reply-To: $address;\n¦Subject: $phrase;$text;\n"
        "¦Subject: [SPAM] Fwd: $encoded_word;\n¦Message-ID: <$address;>\n¦References: <$address;>\n"
        "¦Date: $number; Jan $number; 1:2:3 $number;\n¦Received: from $phrase; ([$domain;]) by $phrase;; $number;\n"
        "¦Authentication-Results: mx.example$result;\n¦DKIM-Signature: d=$domain;;\n¦$word;: $text;\n"
    ),
}
_CODECS = ("utf-8",) * 8 + ("utf-16", "utf-16-le", "utf-7", "iso2022_jp", "gbk", "cp1251", "cp1252")


@cache
def _get_sample_files():
    pdf = documents.make_pdf("a")
    return [
        pdf,
        documents.make_tnef("a"),
        documents.make_signed_message(b"\r\na"),
        documents.make_doc('a \x13HYPERLINK "b"\x14c\x15', "d"),
        documents.make_docx(documents.make_run("a")),
    ]


class MessageGenerator:
    """All choices come from `random_source`, a `random.Random`, so a seed reproduces a message."""

    def __init__(self, random_source):
        self._random = random_source
        self._remaining_repeats = random_source.choice((0, 1, 2, 4))
        self._focus = random_source.sample(sorted(GRAMMAR), 3)  # the non-terminals that are usually repeated

    def expand(self, template, depth=0):
        """Replace each non-terminal in `template`, except `$serial;`, which numbers the copies of a fragment."""
        return _SYMBOL.sub(lambda symbol: self._derive(symbol[1], depth), template)[:MAX_FRAGMENT_CHARACTERS]

    def _derive(self, name, depth):
        if name not in GRAMMAR:
            return f"${name};"
        alternatives = GRAMMAR[name]
        fragment = self.expand(self._random.choice(alternatives if depth < _MAX_DEPTH else alternatives[:1]), depth + 1)
        if self._remaining_repeats and self._random.random() < (0.7 if name in self._focus else 0.1 / (1 + depth)):
            self._remaining_repeats -= 1
            count = min(int(10 ** self._random.uniform(1, 5)), MAX_FRAGMENT_CHARACTERS // (len(fragment) + 1) + 1)
            return "".join([fragment.replace("$serial;", str(serial)) for serial in range(count)])
        return fragment

    def _corrupt_bytes(self, data):
        for _ in range(self._random.choice((0, 0, 0, 1, 4))):
            start = self._random.randint(0, len(data))
            replacement = self._random.choice(
                (self._random.randbytes(2), b"\xff" * 4, b"\0" * 4, b"\x1f" + b"\xff" * 9999)
            )
            data = data[:start] + replacement + data[start + self._random.choice((0, len(replacement), 50)) :]
        return data

    def _make_file(self):
        kind = self._random.randrange(6)
        if kind == 0:
            return documents.make_rtf(
                self.expand(r"{\u$number;?\'$number;\bin$number; $text;{\pict $text;}\f$number; ")
            )
        if kind == 1:
            return make_zip({"word/document.xml": self.expand("<t>$html;</t>")})
        if kind == 2:
            drawing = self.expand("$number; $number; Td ($text;) Tj [$value;] TJ ").encode()
            return documents.make_pdf("a", drawing=drawing).replace(
                b"/FlateDecode", self.expand("$pdf_filter;").encode()
            )
        if kind == 3:
            return documents.make_invitation(self.expand("$html;")).encode()
        return self._random.choice(_get_sample_files())

    def _make_part(self, depth):
        """Return the headers and the body of a MIME entity."""
        kind = self._random.choice(("html",) * 5 + ("plain", "file") + (("multipart", "message") if depth < 3 else ()))
        if kind == "multipart":
            boundary = b"\n--edge%d" % depth
            parts = [self._make_part(depth + 1) for _ in range(self._random.randint(1, 3))]
            subtype = self._random.choice((b"mixed", b"alternative", b"digest", b"report"))
            header = b"Content-Type: multipart/%s; boundary=edge%d\n" % (subtype, depth)
            body = b"".join(boundary + b"\n" + part for part in parts)
            copy_count = min(self._random.choice((1, 1, 1, 1, 30, 1500)), 1 + MAX_FRAGMENT_CHARACTERS // len(body))
            return header + body * copy_count + boundary + b"--\n"
        if kind == "message":
            header, body = "Content-Type: message/rfc822", self.make_message(depth + 1)
        elif kind == "file":
            header, body = "Content-Type: application/octet-stream", self._corrupt_bytes(self._make_file())
        else:
            header = self.expand(
                f"Content-Type: text/{kind}; charset=$charset;" + self._random.choice(("", "$parameter;"))
            )
            text = self.expand("$document;" if kind == "html" else "$text;$text;")
            body = self._corrupt_bytes(text.encode(self._random.choice(_CODECS), "replace"))
        encoding, encode = self._random.choice(
            (("8bit", bytes), ("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring))
        )
        return f"{header}\nContent-Transfer-Encoding: {encoding}\n\n".encode() + encode(body)

    def make_message(self, depth=0):
        headers = self.expand("$header;" * self._random.randint(0, 5))
        encoded = headers.encode(self._random.choice(("utf-8",) * 5 + ("gbk", "cp1251")), "replace")
        return self._corrupt_bytes(encoded + self._make_part(depth))
