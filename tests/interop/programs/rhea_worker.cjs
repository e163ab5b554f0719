// The work queue with rhea, over AMQP 1.0: `node rhea_worker.cjs PORT QUEUE`.
// It publishes four tasks. One worker takes the first and dies, and another then does them all.

const rhea = require("rhea");
const { once } = require("node:events");

const [port, queue] = process.argv.slice(2);
const address = `/queues/${queue}`;
const connect = () => rhea.connect({ host: "127.0.0.1", port, username: "guest", password: "guest", reconnect: false });

async function takeTask(receiver) {
  receiver.add_credit(1);
  const [{ message, delivery }] = await once(receiver, "message");
  console.log(`${message.body} ${message.first_acquirer ? "new" : "redelivered"}`);
  return delivery;
}

async function main() {
  const [connection, dying] = [connect(), connect()];
  const sender = connection.open_sender(address);
  await once(sender, "sendable");
  for (const task of [1, 2, 3, 4]) {
    sender.send({ durable: true, body: `task-${task}` });
    await once(sender, "accepted");
  }

  const options = { source: address, credit_window: 0, autoaccept: false };
  await takeTask(dying.open_receiver(options));
  dying.close();
  await once(dying, "connection_close");
  const receiver = connection.open_receiver(options);
  const tasks = [];
  for (let count = 0; count < 4; count++) tasks.push(await takeTask(receiver));
  tasks.forEach((delivery) => delivery.accept());

  receiver.add_credit(5);
  receiver.drain_credit();
  await once(receiver, "receiver_drained");
  console.log("drained");
  connection.close();
}

main();
