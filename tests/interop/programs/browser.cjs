// A headless Chromium that obeys its standard input: a JSON list `[verb, ...arguments]` a line, answered by a line of
// `{"result": ...}` or `{"error": ...}`. Selectors are Playwright's.

const readline = require("node:readline");
const { chromium } = require("playwright-core");

/** Runs in the page: the places, among the consumers drawn, of those on whose wires such dots travel. */
function consumersPassed(selector) {
  const boxes = [...document.querySelectorAll(".box.consumer")];
  const places = [...document.querySelectorAll(selector)].map((dot) => {
    const frames = dot.getAnimations()[0].effect.getKeyframes();
    const [farthest] = frames.map(({ transform }) => new DOMMatrix(transform)).sort((one, other) => other.e - one.e);
    return boxes.findLastIndex((box) => box.transform.baseVal[0].matrix.f < farthest.f);
  });
  return places.length > 0 && places;
}

async function main(executablePath) {
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  let page, problems, requests;

  const verbs = {
    async open(url) {
      await page?.close();
      page = await browser.newPage();
      page.setDefaultTimeout(30_000);
      [problems, requests] = [[], []];
      page.on("pageerror", (error) => problems.push(error.message));
      page.on("request", (request) => requests.push(request.url()));
      page.on("console", (message) => {
        // Chromium also logs each refusal by the API, which is the page's to explain.
        const isRefusal = message.location().url.includes("/api/");
        if (message.type() === "error" && !isRefusal) problems.push(message.text());
      });
      return (await page.goto(url)).headers();
    },
    click: (selector) => page.click(selector),
    fill: (label, text) => page.getByLabel(label, { exact: true }).fill(text),
    choose: (label, text) => page.getByLabel(label, { exact: true }).selectOption({ label: text }),
    press: (key) => page.keyboard.press(key),
    focus: (selector) => page.focus(selector),
    back: () => page.evaluate(() => history.back()),
    resize: (width, height) => page.setViewportSize({ width, height }),
    // Whether it is neither scrolled out of sight nor covered.
    sees: (selector) =>
      page.locator(selector).evaluate((element) => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
      }),
    upload: (path) => page.setInputFiles("input[type=file]", path),
    async download(selector) {
      const [download] = await Promise.all([page.waitForEvent("download"), page.click(selector)]);
      return download.path();
    },
    // For what may be there only for a moment.
    glimpse: (selector) => page.waitForFunction((wanted) => !!document.querySelector(wanted), selector).then(Boolean),
    dots: async (selector) => (await page.waitForFunction(consumersPassed, selector)).jsonValue(),
    texts: (selector) => page.locator(selector).allTextContents(),
    problems: () => problems,
    requests: () => requests,
  };

  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [verb, ...rest] = JSON.parse(line);
    try {
      console.log(JSON.stringify({ result: (await verbs[verb](...rest)) ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.message }));
    }
  }
  await browser.close();
}

main(process.argv[2]);
