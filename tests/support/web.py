"""A plain HTTP client that keeps its cookie and follows no redirect."""

import email
import email.policy
import html
import http.client
import json
import re
from contextlib import closing
from urllib.parse import urlencode

PASSWORD = "correct-horse-battery"
CONSOLE = {"http": "127.0.0.1:0", "http_password": PASSWORD, "quarantine_above": 0.9, "domains": ["example.net"]}


class HttpClient:
    def __init__(self, daemon):
        self.address = daemon.get_address("http")
        self.cookies = {}

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection(*self.address, timeout=60)) as connection:
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, body, {"Cookie": "; ".join(map("=".join, self.cookies.items()))} | headers)
            response = connection.getresponse()
            response.text = response.read().decode()
        for cookie in response.headers.get_all("Set-Cookie", []):
            name, _, value = cookie.partition(";")[0].partition("=")
            cookies = self.cookies | {name: value}
            self.cookies = {name: value for name, value in cookies.items() if value.strip('"')}  # empty means deleted
        return response

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, **form):
        """Post `form` with the session's CSRF token, unless `form` contains `csrf`."""
        csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/quarantine").text)
        return self.request("POST", path, urlencode({"csrf": csrf[1] if csrf else ""} | form, doseq=True))

    def submit_action(self, path="/quarantine", **form):
        """Post a form, and return the notice on the page that follows."""
        response = self.post(path, **form)
        assert response.status == 303, response.text
        page = self.get(response.getheader("Location")).text
        return html.unescape(" ".join(re.findall("<p>(.*?)</p>", re.search('role="status">.*', page)[0])))

    def sign_in(self):
        assert self.post("/sign-in", password=PASSWORD).status == 303
        return self

    def call_api(self, method, path, body=None, status=200):
        response = self.request(method, f"/api{path}", body, Authorization=f"Bearer {PASSWORD}")
        assert response.status == status, response.text
        return json.loads(response.text)


def send_digests(installation, sink):
    """Run `quarantine digest`, and return the text and sign-in link of the new digests, keyed by recipient."""
    previous_count = len(sink.deliveries)
    installation.run("quarantine", "digest")
    digests_by_recipient = {}
    for delivery in sink.deliveries[previous_count:]:
        text = email.message_from_bytes(delivery.content, policy=email.policy.default).get_content()
        digests_by_recipient[delivery.recipients[0].decode().strip("<>")] = text, re.search(r"/enter\S+", text)[0]
    return digests_by_recipient
