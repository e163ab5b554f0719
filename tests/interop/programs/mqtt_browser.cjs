// Runs mqtt.js in a headless Chromium, on a page that this program serves, and prints what it saw as JSON.
//
//   mqtt_browser.cjs CHROMIUM PAGE_PORT BROKER_URL TOPIC
//
// A `ws://` URL is given to the page as it is. For a broker without WebSocket, an `mqtt://` URL is relayed.

const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const { chromium } = require("playwright-core");
const { WebSocketServer, createWebSocketStream } = require("ws");

/**
 * Runs in the page: a retained and a large message at each QoS, in each version.
 * @param {{ url: string, topic: string }} target
 */
async function exchangeMessages({ url, topic }) {
  const { mqtt } = /** @type {any} */ (globalThis);
  /** @type {unknown[]} */
  const seen = [];
  for (const protocolVersion of [4, 5]) {
    const client = await mqtt.connectAsync(url, { protocolVersion, reconnectPeriod: 0 }, false);
    const next = () => new Promise((resolve) => client.once("message", (/** @type {any[]} */ ...all) => resolve(all[2])));
    const note = (/** @type {any} */ packet) => seen.push([protocolVersion, packet.qos, packet.retain, packet.payload.length]);
    const own = `${topic}/${protocolVersion}`;
    await client.publishAsync(own, "kept", { qos: 1, retain: true });
    note((await Promise.all([next(), client.subscribeAsync(`${own}/#`, { qos: 2 })]))[0]);
    for (const qos of [0, 1, 2]) {
      note((await Promise.all([next(), client.publishAsync(`${own}/large`, "x".repeat(300_000), { qos })]))[0]);
    }
    await client.endAsync();
  }
  return seen;
}

/**
 * @param {http.Server} server
 * @param {URL} broker
 */
function relay(server, broker) {
  new WebSocketServer({ server }).on("connection", (webSocket) => {
    const [page, socket] = [createWebSocketStream(webSocket), net.connect(Number(broker.port), broker.hostname)];
    page.on("error", () => socket.destroy()).pipe(socket);
    socket.on("error", () => page.destroy()).pipe(page);
  });
}

/** @param {string[]} words */
async function main([executablePath, port, brokerUrl, topic]) {
  const script = fs.readFileSync(require.resolve("mqtt/dist/mqtt.min"));
  const server = http.createServer((request, response) =>
    response.end(request.url === "/mqtt.js" ? script : "<!doctype html><script src=/mqtt.js></script>"),
  );
  server.listen(Number(port), "127.0.0.1");
  const isRelayed = brokerUrl.startsWith("mqtt:");
  if (isRelayed) relay(server, new URL(brokerUrl));

  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${port}/`);
  const url = isRelayed ? `ws://127.0.0.1:${port}/ws` : brokerUrl;
  console.log(JSON.stringify(await page.evaluate(exchangeMessages, { url, topic }).catch(() => "refused")));
  await browser.close();
  process.exit();
}

main(process.argv.slice(2));
