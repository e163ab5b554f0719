"""The flow view tells each message's story truly, in order and to its end.

The browser notes every dot as it ends, so these tests do not depend on how fast it draws.
"""

import subprocess
import sys

import pytest

from lib.brokers import ROOT, leveret_binary
from support import wait_until

DEFAULT = "exchange (default)"
SENT_TO_JOBS = [("published", DEFAULT), ("matched", "queue jobs")]
DELIVERED = ("delivered", "consumer worker")


@pytest.fixture
def channel_url(broker, vhost):
    """Each test has a vhost of its own, so that the diagram holds nothing else."""
    return broker.url_of(vhost)


@pytest.fixture
def watch(page, vhost):
    """Opens the flow view, and returns once the broker is tracing for it."""

    def open_view(query=""):
        page.go(f"flow?vhost={vhost}&speed=4&{query}")
        page.shows("h1", "Flow")
        page.do("watchDots")

    return open_view


def declare(channel, queue, **arguments):
    channel.queue_declare(queue, durable=True, arguments={f"x-{k.replace('_', '-')}": v for k, v in arguments.items()})


def declare_dead_letter_queue(channel, queue):
    channel.exchange_declare(f"to-{queue}", "fanout")
    channel.queue_bind(queue, f"to-{queue}")


def consume(channel, queue="jobs", tag="worker"):
    """Returns a function that waits for the next delivery, and gives its tag."""
    tags = []
    channel.basic_consume(queue, lambda _, delivery, *__: tags.append(delivery.delivery_tag), consumer_tag=tag)

    def next_delivery():
        wait_until(lambda: channel.connection.process_data_events() or bool(tags))
        return tags.pop(0)

    return next_delivery


def publish(channel, count=1, queue="jobs"):
    for _ in range(count):
        channel.basic_publish("", queue, "task")


def ends(page, *types):
    """The kind of each dot that has ended, and the box where it did."""
    return [(dot["type"], dot["end"]) for dot in page.do("dots") if not types or dot["type"] in types]


def assert_story(page, *expected):
    """One message is one dot at a time, and there is none after the last."""
    wait_until(lambda: ends(page), list(expected))
    assert page.do("texts", ".dot") == []
    assert [dot["others"] for dot in page.do("dots")] == [0] * len(expected)


def test_an_ack(page, channel, watch):
    declare(channel, "jobs")
    next_delivery = consume(channel)
    watch()
    publish(channel)
    channel.basic_ack(next_delivery())
    assert_story(page, *SENT_TO_JOBS, DELIVERED, ("acked", "queue jobs"))
    page.shows(".box.queue .note", "0 ready · 0 unacked")


def test_a_requeue(page, channel, watch):
    declare(channel, "jobs")
    next_delivery = consume(channel)
    watch()
    publish(channel)
    channel.basic_reject(next_delivery(), requeue=True)
    next_delivery()
    assert_story(page, *SENT_TO_JOBS, DELIVERED, ("requeued", "queue jobs"), DELIVERED)
    page.shows(".box.queue .note", "0 ready · 1 unacked")


def test_a_dead_letter(page, channel, watch):
    declare(channel, "jobs", dead_letter_exchange="to-dead")
    declare(channel, "dead")
    declare_dead_letter_queue(channel, "dead")
    next_delivery = consume(channel)
    watch()
    publish(channel)
    channel.basic_reject(next_delivery(), requeue=False)
    kept = [("dead_lettered", "exchange to-dead"), ("matched", "queue dead")]
    assert_story(page, *SENT_TO_JOBS, DELIVERED, ("rejected", "queue jobs"), *kept)
    page.shows(".box.queue .note", "1 ready · 0 unacked", "0 ready · 0 unacked")


def test_a_retry_through_a_waiting_queue(page, channel, watch):
    declare(channel, "jobs", dead_letter_exchange="to-wait")
    declare(channel, "wait", message_ttl=50, dead_letter_exchange="", dead_letter_routing_key="jobs")
    declare_dead_letter_queue(channel, "wait")
    next_delivery = consume(channel)
    watch("queue=jobs")
    publish(channel)
    channel.basic_reject(next_delivery(), requeue=False)
    channel.basic_ack(next_delivery())
    away = [("rejected", "queue jobs"), ("dead_lettered", "exchange to-wait"), ("matched", "queue wait")]
    back = [("dead_lettered", DEFAULT), ("matched", "queue jobs")]
    assert_story(page, *SENT_TO_JOBS, DELIVERED, *away, *back, DELIVERED, ("acked", "queue jobs"))


@pytest.mark.parametrize(
    ("arguments", "last"),
    [
        ({}, [("died", "nowhere")]),
        ({"dead_letter_exchange": "typo"}, [("dead_lettered", "exchange typo"), ("unroutable", "nowhere")]),
    ],
    ids=["no exchange", "missing exchange"],
)
def test_a_rejected_message_that_is_lost_falls_off(page, channel, watch, arguments, last):
    declare(channel, "jobs", **arguments)
    next_delivery = consume(channel)
    watch()
    publish(channel)
    channel.basic_reject(next_delivery(), requeue=False)
    assert_story(page, *SENT_TO_JOBS, DELIVERED, ("rejected", "queue jobs"), *last)
    page.shows(".box.exchange.gone .note", *["does not exist"] * len(arguments))


def test_see_it_flow_shows_that_queue_with_all_that_is_up_and_downstream(page, channel, vhost):
    declare(channel, "jobs", dead_letter_exchange="to-dead")
    declare(channel, "delay", dead_letter_exchange="to-jobs")
    for queue in ("dead", "jobs-unrelated"):
        declare(channel, queue)
    for queue in ("dead", "jobs"):
        declare_dead_letter_queue(channel, queue)
    channel.exchange_bind("to-jobs", "amq.topic", "#")
    page.go(f"queues/{vhost}/jobs")
    page.do("click", "text=See it flow")
    page.shows(".box.queue .name", "jobs", "dead", "delay")
    assert {"amq.topic", "to-jobs", "to-dead"} <= set(page.do("texts", ".box.exchange .name"))


def test_a_burst_is_shown_whole_and_in_round_robin(page, channel, watch):
    declare(channel, "jobs")
    consume(channel, tag="twin")
    consume(channel.connection.channel(), tag="twin")
    watch()
    publish(channel, 20)
    wait_until(lambda: [dot["place"] for dot in page.do("dots") if dot["type"] == "delivered"], [0, 1] * 10)
    assert len(ends(page, "published")) == 20
    assert page.do("texts", ".log [data-type=gap]") == []


def test_publishes_are_still_shown_after_a_burst(page, channel, watch):
    declare(channel, "jobs")
    watch()
    publish(channel, 100)
    wait_until(lambda: len(ends(page, "published")), 100)
    publish(channel)
    wait_until(lambda: len(ends(page, "published")), 101)


def test_a_quiet_queue_is_shown_whole_beside_a_flood_whose_gap_is_marked(page, channel, watch):
    for queue in ("flood", "jobs"):
        declare(channel, queue)
    watch()
    unconfirmed = channel.connection.channel()
    publish(unconfirmed)
    publish(unconfirmed, 4000, "flood")
    publish(unconfirmed)
    wait_until(lambda: ends(page, "matched").count(("matched", "queue jobs")), 2)
    page.says(".log [data-type=gap]", "too many events of queue flood")


def test_traffic_outside_the_diagram_is_not_called_quiet(page, channel, watch):
    for queue in ("other", "jobs"):
        declare(channel, queue)
    watch("queue=jobs")
    publish(channel, queue="other")
    page.shows(".elsewhere a", "other")
    assert page.do("texts", ".empty") == []
    assert ends(page) == []


def test_each_idle_worker_says_why(page, channel, watch):
    declare(channel, "a-single", single_active_consumer=True)
    consume(channel, "a-single", "first")
    consume(channel, "a-single", "second")
    for queue, is_shared in (("b-own", False), ("c-shared", True)):
        declare(channel, queue)
        publish(channel, 3, queue)
        limited = channel.connection.channel()
        limited.basic_qos(prefetch_count=2, global_qos=is_shared)
        consume(limited, queue)
    watch()
    page.shows(".box .reason", "nothing is ready", "on standby", "prefetch is full", "channel's prefetch is full")
    page.shows(".box.consumer.full .note", "2 of 2", "2 of 2 shared")
    page.follow("Consumers")
    page.shows("td[data-label=Prefetch]", "no limit", "no limit", "2", "2 for the channel")


def test_the_messages_of_a_worker_that_has_gone_return(page, channel, watch):
    declare(channel, "jobs")
    publish(channel, 2)
    doomed = channel.connection.channel()
    consume(doomed)
    watch()
    page.shows(".box.consumer .note", "2 of ∞")
    page.press("Pause")
    doomed.close()
    page.shows(".box.consumer.gone .note", "gone")
    page.shows(".box.queue .note", "0 ready · 2 unacked")
    page.press("Step")
    wait_until(lambda: ends(page), [("requeued", "queue jobs")])
    page.shows(".box.queue .note", "1 ready · 1 unacked")
    page.press("Resume")
    page.shows(".box.queue .note", "2 ready · 0 unacked")


@pytest.mark.parametrize("width", [390, 860])
def test_text_stays_legible_on_a_narrow_screen(page, channel, watch, width):
    declare(channel, "jobs")
    page.do("resize", width, 700)
    watch()
    wait_until(lambda: page.do("smallestText", ".diagram") >= 11.9)


def test_a_routing_key_lights_its_path_and_publishes_nothing(page, channel, watch):
    channel.exchange_declare("orders", "topic")
    for word in ("paid", "sent"):
        declare(channel, word)
        channel.queue_bind(word, "orders", f"*.{word}")
    watch()
    page.do("choose", "Exchange", "orders")
    page.shows(".box.lit .name", "orders")
    page.do("fill", "Try a routing key", "order.paid")
    page.shows(".box.lit .name", "orders", "paid")
    page.shows(".wire.lit text", "*.paid")
    page.do("fill", "Try a routing key", "order.lost")
    page.shows(".wire.lit text")
    assert channel.queue_declare("paid", passive=True).method.message_count == 0


LESSONS = {
    "work_queue": "published matched " * 3 + "delivered delivered acked delivered acked requeued delivered acked",
    "publish_subscribe": "published matched published matched matched delivered delivered delivered",
    "topics": "published matched matched delivered delivered published unroutable" + " published matched delivered" * 3,
    "rpc": "published matched delivered " * 4,
    "stream": "published matched " * 6 + "delivered acked " * 10,
}


@pytest.mark.parametrize("lesson", LESSONS)
def test_a_lesson_tells_its_whole_story_though_its_queues_are_gone(page, broker, vhost, watch, lesson):
    watch()
    subprocess.run([sys.executable, ROOT / f"docs/lessons/{lesson}.py", broker.url_of(vhost)], check=True)
    wait_until(lambda: sorted(kind for kind, _ in ends(page)), sorted(LESSONS[lesson].split()))
    assert all(end != "nowhere" for kind, end in ends(page) if kind != "unroutable")
    if lesson == "work_queue":
        assert [kind for kind, _ in ends(page)][6:] == LESSONS[lesson].split()[6:]
        assert [dot["place"] for dot in page.do("dots") if dot["type"] == "delivered"] == [0, 1, 1, 1]


def test_the_retry_lesson_ends_with_the_replayed_job(page, broker):
    page.go("flow?vhost=%2F&speed=4")
    page.shows("h1", "Flow")
    page.do("watchDots")
    lesson = [sys.executable, ROOT / "docs/lessons/retry.py", broker.url, f"http://localhost:{broker.http_port}"]
    subprocess.run(lesson, check=True)
    story = "published matched " * 2 + "delivered requeued delivered acked " + "delivered requeued " * 2
    story += "dead_lettered matched moved delivered acked"
    wait_until(lambda: [kind for kind, _ in ends(page)], story.split())
    assert ("moved", "queue lesson.jobs") in ends(page)


def test_a_recording_plays_with_no_broker_behind_it(page):
    recording = """async () => {
        const { Player } = await import("./page/flow/player.js");
        const player = new Player();
        player.speed = 4;
        player.feed({ queues: [{ name: "jobs", messages_ready: 1 }], exchanges: [{ name: "" }], bindings: [] }, [
            { type: "published", exchange: "" },
            { type: "matched", hop: "queue", exchange: "", queue: "jobs" },
            { type: "queued", queue: "jobs" },
        ]);
        document.body.append(player.diagram());
    }"""
    page.do("watchDots")
    page.do("evaluate", f"({recording})()")
    assert_story(page, *SENT_TO_JOBS)
    assert [url for url in page.do("requests") if "/api/events" in url] == []


def test_a_scene_is_stepped_and_played_apart_from_the_real_queues(page, broker):
    page.go("scenes?scene=round-robin&speed=4")
    page.says(".narration", "Two workers consume")
    page.do("watchDots")
    page.press("Step")
    wait_until(lambda: ends(page), SENT_TO_JOBS[:1])
    page.press("Play")
    page.says(".narration", "So job 3 waits")
    workers = [end for kind, end in ends(page) if kind == "delivered"]
    assert workers == ["consumer worker-1", "consumer worker-2"] * 2
    page.shows(".box.queue .note", "0 ready · 3 unacked")
    assert broker.get("queues/%2F/jobs") is None


def test_a_teachers_own_scene_plays_from_its_recording(page, tmp_path):
    scene, recording = tmp_path / "my.scene", tmp_path / "my.json"
    scene.write_text("connect worker\n> An <b>ack</b> too many.\nworker: ack 1\n")
    recording.write_bytes(subprocess.check_output([leveret_binary(), "demo", "--record", scene]))
    page.go("scenes?speed=4")
    page.press("Open a recording")
    page.do("upload", str(scene))
    page.submit("Open")
    page.says("dialog", "not a recording")
    page.do("upload", str(recording))
    page.submit("Open")
    page.shows(".narration", "An <b>ack</b> too many.")
    page.press("Play")
    page.says(".log", "worker has its channel closed: 406")
