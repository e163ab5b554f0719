"""An RPC over direct reply-to, whose robust connections find the broker again after a restart."""

import asyncio

import aio_pika
import pytest

REPLY_TO = "amq.rabbitmq.reply-to"


async def serve(connection, name):
    # A reply is mandatory and confirmed, as aio-pika has it by default; it must not come back.
    channel = await connection.channel(on_return_raises=True)
    confirms = asyncio.Queue()

    async def answer(request):
        async with request.process():
            reply = aio_pika.Message(request.body.upper(), correlation_id=request.correlation_id)
            confirm = await channel.default_exchange.publish(reply, request.reply_to)
        confirms.put_nowait(confirm.name)

    await (await channel.declare_queue(name, durable=True)).consume(answer)
    return confirms


async def make_caller(connection, name):
    channel = await connection.channel()
    replies = asyncio.Queue()
    await (await channel.declare_queue(REPLY_TO)).consume(replies.put, no_ack=True)

    async def call(text):
        request = aio_pika.Message(text.encode(), correlation_id=text, reply_to=REPLY_TO)
        await channel.default_exchange.publish(request, name)
        reply = await replies.get()
        assert reply.correlation_id == text
        return reply.body.decode()

    return call


async def call_across(interrupt, url, name):
    server, client = [await aio_pika.connect_robust(url, reconnect_interval=0.2) for _ in range(2)]
    async with server, client:
        confirms = await serve(server, name)
        call = await make_caller(client, name)
        assert await call("before") == "BEFORE"
        assert await confirms.get() == "Basic.Ack"

        reconnections = asyncio.Queue()
        for connection in (server, client):
            connection.reconnect_callbacks.add(reconnections.put_nowait)
        await asyncio.to_thread(interrupt)
        assert {await reconnections.get(), await reconnections.get()} == {server, client}
        assert await call("after") == "AFTER"
        assert await confirms.get() == "Basic.Ack"


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_calls_are_answered_before_and_after_a_restart(broker, name, ending):
    def restart():
        getattr(broker, ending)()
        broker.start()

    asyncio.run(call_across(restart, broker.url, name))
