// An amqplib client that obeys its standard input. test_work_queue.py describes the commands.

const readline = require("node:readline");
const amqplib = require("amqplib");

async function obey(channel, [name, verb, first, second]) {
  const report = ({ fields, content }) =>
    console.log(`delivery ${name} ${fields.deliveryTag} ${content} ${fields.redelivered}`);
  const delivery = { fields: { deliveryTag: Number(first) } };
  const verbs = {
    declare: () => channel.assertQueue(first, { durable: true }),
    publish: () => {
      channel.sendToQueue(first, Buffer.from(second), { persistent: true });
      return channel.waitForConfirms();
    },
    qos: () => channel.prefetch(Number(first)),
    consume: () => channel.consume(first, report, { noAck: second === "auto-ack" }),
    ack: () => channel.ack(delivery),
    reject: () => channel.reject(delivery, true),
    close: () => channel.close(),
  };
  await verbs[verb]();
  if (verb !== "close") await channel.checkExchange("amq.direct");
}

async function main([url, heartbeat]) {
  const connection = await amqplib.connect(`${url}?heartbeat=${heartbeat}`, { noDelay: true });
  const channels = new Map();
  let closedBy;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const words = line.split(" ");
    if (!channels.has(words[0])) {
      const channel = await connection.createConfirmChannel();
      channel.on("error", (error) => (closedBy = error));
      channels.set(words[0], channel);
    }
    try {
      await obey(channels.get(words[0]), words);
      console.log("ok");
    } catch (error) {
      if (!closedBy) throw error;
      console.log(`closed ${closedBy.code} ${closedBy.message.match(/with message "(.*)"/)[1]}`);
    }
  }
  await connection.close();
}

main(process.argv.slice(2));
