"""The built-in page, in Chromium, while pika publishes and consumes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pika
import pytest

from lib.install import debian_packages, node_packages
from support import HERE, PROGRAMS, ready_count, wait_until

MARKUP = "<img src=x onerror=alert(1)>"


class Browser:
    """Drives programs/browser.cjs."""

    def __init__(self, process):
        self.process = process

    def do(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]

    def shows(self, selector, *texts):
        wait_until(lambda: self.do("texts", selector), list(texts))

    def follow(self, *links):
        for link in links:
            self.do("click", f"role=link[name={json.dumps(link)}]")
            self.shows("h1", link)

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

    def sign_in(self, user="guest", password="guest"):
        self.submit("Sign in", {"User name": user, "Password": password})

    def shows_depth(self, ready, unacked, total):
        self.shows(".tiles > :nth-child(-n+3)", f"Ready{ready}", f"Unacked{unacked}", f"Total{total}")


@pytest.fixture(scope="module")
def browser(pytestconfig):
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("the page is Leveret's own")
    debian_packages({"chromium": "chromium"})
    command = ["env", f"NODE_PATH={node_packages(HERE)}", "node", PROGRAMS / "browser.cjs", shutil.which("chromium")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Browser(process)


@pytest.fixture(scope="module")
def broker(browser, run_broker):
    """One of its own, so that no other suite's vhosts and traffic are on the page."""
    with run_broker({}) as running:
        yield running


@pytest.fixture
def visitor(browser, broker):
    """A new tab. No test may cause a script error, break the security policy or load from elsewhere."""
    browser.do("open", broker.http_url)
    yield browser
    assert browser.do("problems") == []
    assert [url for url in browser.do("requests") if not url.startswith(broker.http_url)] == []


@pytest.fixture
def page(visitor):
    visitor.sign_in()
    visitor.shows("h1", "Overview")
    return visitor


@pytest.fixture
def worker(broker):
    """A channel with a prefetch of 2, on a connection of its own."""
    connection = pika.BlockingConnection(pika.URLParameters(f"{broker.url}?heartbeat=0"))
    opened = connection.channel()
    opened.basic_qos(prefetch_count=2)
    yield opened
    if connection.is_open:
        connection.close()


def publish(channel, queue, count):
    for number in range(count):
        channel.basic_publish("", queue, f"task {number}")


def open_queue(page, queue):
    page.follow("Queues")
    page.do("fill", "Search queues", queue)
    page.shows("td:first-child", queue)
    page.follow(queue)


def test_the_page_comes_with_a_strict_security_policy(browser, broker):
    headers = browser.do("open", broker.http_url)
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"


def test_a_wrong_password_is_explained_and_the_right_one_gets_in(visitor):
    visitor.sign_in(password="wrong")
    visitor.shows("role=alert", "Wrong user name or password.")
    visitor.sign_in()
    visitor.shows("h1", "Overview")
    visitor.press("Sign out", "aside")
    visitor.shows("form button", "Sign in")


def test_ready_unacked_and_total_follow_a_consumer(page, channel, queue, worker):
    publish(channel, queue, 5)
    page.follow("Queues")
    page.do("fill", "Search queues", queue)
    counts = "td.number:not(.minor)"
    page.shows("th.number:not(.minor)", "Ready", "Unacked", "Total")
    page.shows(counts, "5", "0", "5")
    worker.basic_consume(queue, lambda *_: None)
    page.shows(counts, "3", "2", "5")
    worker.basic_ack(1)
    page.shows(counts, "2", "2", "4")
    page.follow(queue)
    page.shows_depth(2, 2, 4)
    worker.connection.close()
    page.shows_depth(4, 0, 4)


def test_a_queue_is_declared_published_to_peeked_at_purged_and_deleted(page, channel, name):
    page.follow("Queues")
    page.complete("New queue", "Declare", {"Name": name, "Arguments": "x-max-length = 10"})
    channel.queue_declare(name, durable=True, arguments={"x-max-length": 10})
    open_queue(page, name)
    page.complete("Publish", "Publish", {"Body": "grüße"})
    page.shows_depth(1, 0, 1)

    page.press("Peek")
    page.submit("Peek")
    page.shows(".message pre", "grüße")
    page.do("press", "Escape")
    page.complete("Purge", "Cancel")
    assert ready_count(channel, name) == 1
    page.complete("Purge", "Purge")
    page.shows_depth(0, 0, 0)

    page.complete("Delete", "Delete")
    page.shows("h1", "Queues")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="NOT_FOUND"):
        ready_count(channel, name)


def test_a_refusal_is_shown_in_the_form_that_caused_it(page, queue):
    page.follow("Queues")
    page.press("New queue")
    page.submit("Declare", {"Name": queue, "Arguments": "x-max-length = 1"})
    wait_until(lambda: "inequivalent arg 'x-max-length'" in "".join(page.do("texts", "dialog >> role=alert")))


def test_on_a_phone_a_refusal_is_brought_into_sight(page, name):
    page.do("resize", 375, 500)
    page.follow("Queues")
    page.press("New queue")
    page.do("fill", "Arguments", "x-max-length = many")
    page.do("fill", "Name", name)
    page.do("press", "Enter")
    assert page.do("sees", "dialog >> role=alert")


def test_going_back_closes_a_dialog(page):
    page.follow("Queues")
    page.press("New queue")
    page.do("back")
    page.shows("h1", "Overview")
    page.shows("dialog")


def test_the_focus_does_not_pass_to_another_object_when_rows_shift(page, channel, queue):
    page.follow("Queues")
    page.do("fill", "Search queues", queue)
    page.shows("td:first-child", queue)
    page.do("focus", "td a")
    channel.queue_declare(f"a{queue}", durable=True)
    page.shows("td:first-child", f"a{queue}", queue)
    assert f"a{queue}" not in page.do("texts", ":focus")


def test_a_binding_made_on_the_page_routes_and_messages_can_be_moved(page, channel, queue):
    other = channel.queue_declare("", durable=True).method.queue
    open_queue(page, queue)
    page.complete("Bind", "Bind", {"From exchange": "amq.topic", "Binding key": f"{queue}.*"})
    channel.basic_publish("amq.topic", f"{queue}.paid", "order", mandatory=True)
    page.shows_depth(1, 0, 1)
    page.complete("Move", "Move", {"To queue": other})
    page.shows_depth(0, 0, 0)
    assert ready_count(channel, other) == 1
    page.complete("Unbind", "Delete")
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("amq.topic", f"{queue}.paid", "order", mandatory=True)


def test_the_flow_view_shows_a_window_fill_and_a_dead_workers_messages_return(page, broker, channel, queue):
    page.follow("Flow")
    page.do("fill", "Search queues", queue)
    page.shows(".box.queue .name", queue)
    publish(channel, queue, 3)
    page.do("glimpse", ".traffic .ready")
    page.shows(".box.queue .note", "3 ready · 0 unacked")
    command = [sys.executable, PROGRAMS / "pika_client.py", broker.url, "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as doomed:
        try:
            print("1 qos 2", f"1 consume {queue} ack", sep="\n", file=doomed.stdin, flush=True)
            page.do("glimpse", ".traffic .unacked")
            page.shows(".box.consumer.full .note", "2 of 2")
        finally:
            doomed.kill()
    page.do("glimpse", ".traffic .bad")
    page.shows(".box.queue .note", "3 ready · 0 unacked")
    assert len(page.do("texts", ".log [data-type=requeued]")) == 2


def test_dots_tell_apart_consumers_that_share_a_tag(page, channel, queue, worker):
    publish(channel, queue, 2)
    worker.basic_consume(queue, lambda *_: None, consumer_tag="twin")
    twin = worker.connection.channel()
    twin.basic_consume(queue, lambda *_: None, consumer_tag="twin")
    page.follow("Flow")
    page.do("fill", "Search queues", queue)
    page.shows(".box.queue .name", queue)
    page.shows(".box.consumer .note", "2 of 2", "0 of ∞")
    publish(channel, queue, 1)
    assert page.do("dots", ".traffic .unacked") == [1]
    twin.basic_ack(1)
    assert page.do("dots", ".traffic .acked") == [1]


def test_a_routing_key_lights_its_path_and_publishes_nothing(page, channel, name):
    channel.exchange_declare(name, "topic")
    for word in ("paid", "sent"):
        channel.queue_declare(f"{name}-{word}", durable=True)
        channel.queue_bind(f"{name}-{word}", name, f"*.{word}")
    page.follow("Flow")
    page.do("fill", "Search queues", name)
    page.shows(".box.queue .name", f"{name}-paid", f"{name}-sent")
    page.do("choose", "Exchange", name)
    page.shows(".box.lit .name", name)
    page.do("fill", "Try a routing key", "order.paid")
    page.shows(".box.lit .name", f"{name}-paid", name)
    page.shows(".wire.lit text", "*.paid")
    page.do("fill", "Try a routing key", "order.lost")
    page.shows(".wire.lit text")
    assert ready_count(channel, f"{name}-paid") == 0


def test_names_and_bodies_that_look_like_markup_are_shown_as_text(page, channel):
    channel.queue_declare(MARKUP, durable=True)
    channel.basic_publish("", MARKUP, MARKUP)
    open_queue(page, MARKUP)
    page.press("Peek")
    page.submit("Peek")
    page.shows(".message pre", MARKUP)
    page.shows("main img, dialog img")
    page.do("press", "Escape")
    page.do("click", "text=See it flow")
    page.shows(".box.queue title", f"queue {MARKUP}")


def test_a_long_list_is_paged_and_sorted_by_the_broker(page, channel, name):
    for number in range(60):
        channel.queue_declare(f"{name}-{number:02}", durable=True)
    publish(channel, f"{name}-33", 1)
    page.follow("Queues")
    page.do("fill", "Search queues", name)
    page.shows("td:first-child", *(f"{name}-{number:02}" for number in range(50)))
    page.press("Next")
    page.shows("td:first-child", *(f"{name}-{number}" for number in range(50, 60)))
    page.press("Ready")
    page.shows("tr:first-child td:first-child", f"{name}-33")


def test_definitions_are_imported_and_exported(page, channel, name, tmp_path):
    saved = tmp_path / "definitions.json"
    saved.write_text(json.dumps({"queues": [{"vhost": "/", "name": name}]}), "utf-8-sig")
    page.press("Import definitions")
    page.do("upload", str(saved))
    page.submit("Import")
    page.shows("dialog")
    assert ready_count(channel, name) == 0
    page.press("Export definitions")
    exported = json.loads(Path(page.do("download", "form >> text=Export")).read_bytes())
    assert name in [queue["name"] for queue in exported["queues"]]


def test_a_user_made_on_the_page_sees_only_what_their_tag_allows(page, name):
    page.follow("Users")
    page.complete("New user", "Save", {"Name": name, "Password": "pässword", "Tags": "management"})
    page.follow("Permissions")
    page.complete("Grant", "Grant", {"User": name})
    page.press("Sign out", "aside")
    page.sign_in(name, "pässword")
    page.shows("nav a", "Overview", "Flow", "Queues", "Exchanges", "Connections", "Channels", "Consumers", "Vhosts")


def test_a_vhost_gets_an_exchange_and_a_policy_and_is_deleted_with_them(page, name):
    page.follow("Vhosts")
    page.complete("New vhost", "Add", {"Name": name})
    page.do("choose", "Vhost", name)
    page.follow("Policies")
    page.complete("New policy", "Save", {"Name": "spare", "Pattern": "^fed$", "Definition": "alternate-exchange = x"})
    page.follow("Exchanges")
    page.complete("New exchange", "Declare", {"Name": "fed"})
    page.follow("fed")
    page.shows(".facts .badge", "durable", "policy spare")
    page.follow("Vhosts")
    page.press("Delete", f"tr:has-text('{name}')")
    page.submit("Delete")
    page.shows("td:first-child", "/")


def test_a_shovel_made_on_the_page_reports_what_it_has_forwarded(page, channel, queue):
    publish(channel, queue, 3)
    page.follow("Shovels")
    ends = {"From queue": queue, "To broker": "amqp://", "To queue": f"{queue}-far"}
    page.complete("New shovel", "Start", {"Name": queue} | ends)
    page.shows("td .state, td.number", "running", "3")
    page.complete("Delete", "Delete")
    page.shows(".empty h2", "No shovels")


def test_the_page_says_when_the_broker_is_away_and_carries_on_when_it_is_back(page, broker):
    broker.stop()
    try:
        page.shows("#alerts strong", "The broker is not answering.")
    finally:
        broker.start()
    page.shows("#alerts strong")


def test_every_section_opens_and_only_the_flow_view_turns_tracing_on(page, queue, worker):
    worker.basic_consume(queue, lambda *_: None)
    for section in page.do("texts", "nav a"):
        if section != "Flow":
            page.follow(section)
    assert [url for url in page.do("requests") if "/api/events" in url] == []
