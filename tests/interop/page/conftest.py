"""Each test of the page runs in Chromium over HTTP, and in Firefox over HTTPS."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from urllib.error import HTTPError

import pika
import pytest

from lib.brokers import ROOT, Leveret, free_port
from lib.install import debian_packages, node_packages
from support import HERE, PROGRAMS, wait_until

PACKAGES = {"chromium": "chromium", "firefox": "firefox-esr"}
CERTIFICATES = ROOT / "tests/cli/certificates"


class Browser:
    """Drives programs/browser.cjs."""

    def __init__(self, kind, process, downloads):
        self.kind, self.process, self.downloads = kind, process, downloads

    def do(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]

    def shows(self, selector, *texts):
        wait_until(lambda: self.do("texts", selector), list(texts))

    def says(self, selector, words):
        """Waits until the text of what `selector` finds contains `words`."""
        wait_until(lambda: words if words in (text := " ".join(self.do("texts", selector))) else text, words)

    def go(self, address):
        self.do("go", f"#/{address}")

    def refresh(self):
        """Spares the wait for the page's next request."""
        self.do("refresh")

    def follow(self, *links):
        for link in links:
            self.do("click", f"role=link[name={json.dumps(link)}]")
            self.shows("h1", link)

    def pick_vhost(self, vhost):
        self.refresh()
        self.do("choose", "Vhost", vhost)
        self.shows("aside option[selected]", vhost)

    def press(self, button, within="main"):
        self.do("click", f"{within} >> role=button[name={json.dumps(button)}]")

    def submit(self, button, fields=None):
        for label, text in (fields or {}).items():
            self.do("fill", label, text)
        self.press(button, "form")

    def complete(self, opener, button, fields=None):
        """Opens a dialog, fills it in and sees it close."""
        self.press(opener)
        self.submit(button, fields)
        self.shows("dialog")

    def outcome(self):
        """Waits until the dialog has closed or shows a notice, and returns the notice's text."""
        wait_until(lambda: not self.do("texts", "dialog:not(:has([role=alert]))"))
        return " ".join(self.do("texts", "dialog [role=alert]"))

    def has_downloaded(self, content):
        """Playwright reports no download by Firefox, so this looks at the files."""
        with suppress(FileNotFoundError):  # A browser renames a file once it is complete.
            return any(file.read_bytes() == content for file in self.downloads.iterdir())
        return False

    def sign_in(self, user="guest", password="guest"):
        self.submit("Sign in", {"User name": user, "Password": password})

    def shows_depth(self, ready, unacked, total):
        self.shows(".tiles > :nth-child(-n+3)", f"Ready{ready}", f"Unacked{unacked}", f"Total{total}")


class PageBroker(Leveret):
    """A broker that serves the page, and that a test changes behind the page's back."""

    def __init__(self, directory, over_https):
        super().__init__(directory, mqtt=True)
        self.page_url = self.http_url
        if over_https:
            port = free_port()
            self.flags += ["--https-port", str(port)]
            self.flags += [
                "--tls-cert",
                str(CERTIFICATES / "server.pem"),
                "--tls-key",
                str(CERTIFICATES / "server.key"),
            ]
            self.page_url = f"https://127.0.0.1:{port}"

    def put(self, path, **fields):
        self.request("PUT", f"/api/{path}", fields)

    def get(self, path):
        """Returns None if there is no such object."""
        try:
            return json.loads(self.request("GET", f"/api/{path}"))
        except HTTPError as refusal:
            if refusal.code == 404:
                return None
            raise

    def add_user(self, name, tags="", **rights):
        self.put(f"users/{name}", password="secret", tags=tags)
        self.put(f"permissions/%2F/{name}", **({"configure": ".*", "write": ".*", "read": ".*"} | rights))

    def url_of(self, vhost):
        return self.url.replace("%2F", vhost)

    @contextmanager
    def hung(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)


@pytest.fixture(scope="session", params=PACKAGES)
def browser(pytestconfig, request, tmp_path_factory):
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("the page is Leveret's own")
    package = PACKAGES[request.param]
    debian_packages({package: package})
    command = ["env", f"NODE_PATH={node_packages(HERE)}", "node", PROGRAMS / "browser.cjs"]
    downloads = tmp_path_factory.mktemp("downloads")
    command += [request.param, shutil.which(package), downloads]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Browser(request.param, process, downloads)


@pytest.fixture(scope="module")
def broker(browser, tmp_path_factory):
    """One of its own, so that no other suite's vhosts and traffic are on the page."""
    with PageBroker(tmp_path_factory.mktemp("broker"), over_https=browser.kind == "firefox") as running:
        yield running


@pytest.fixture
def visitor(browser, broker):
    """The page, newly loaded. No test may cause a script error, break the security policy or load from elsewhere."""
    browser.do("open", broker.page_url)
    yield browser
    assert browser.do("problems") == []
    assert [url for url in browser.do("requests") if not url.removeprefix("blob:").startswith(broker.page_url)] == []


@pytest.fixture
def page(visitor):
    """Signed in as guest, without the time that typing takes."""
    visitor.do("evaluate", 'import("./page/api.js").then((api) => api.remember("guest", "guest"))')
    visitor.refresh()
    visitor.shows("h1", "Overview")
    return visitor


@pytest.fixture
def vhost(broker, name):
    broker.put(f"vhosts/{name}")
    return name


@pytest.fixture
def worker(broker):
    """A channel with a prefetch of 2, on a connection of its own."""
    connection = pika.BlockingConnection(pika.URLParameters(f"{broker.url}?heartbeat=0"))
    opened = connection.channel()
    opened.basic_qos(prefetch_count=2)
    yield opened
    if connection.is_open:
        connection.close()
