// A headless Chromium or Firefox that obeys its standard input: a JSON list `[verb, ...arguments]` a line, answered by
// a line of `{"result": ...}` or `{"error": ...}`. Selectors are Playwright's.

const readline = require("node:readline");
const { chromium, firefox } = require("playwright-core");

/**
 * Runs in the page. Notes each dot of the flow view as it ends: its kind, the box that it has reached, and how many
 * other dots are on their way.
 */
function watchDots() {
  window.endedDots = [];
  const boxAt = (x, y) =>
    [...document.querySelectorAll(".box .frame")].find((frame) => {
      const box = frame.getBBox();
      return x >= box.x - 1 && x <= box.x + box.width + 1 && y >= box.y - 1 && y <= box.y + box.height + 1;
    })?.parentNode;
  let travelling = 0;
  const dotsAmong = (nodes) => [...nodes].filter((node) => node.classList?.contains("dot"));
  new MutationObserver((changes) => {
    for (const { addedNodes, removedNodes } of changes) {
      travelling += dotsAmong(addedNodes).length;
      for (const dot of dotsAmong(removedNodes)) {
        const box = boxAt(dot.cx.baseVal.value, dot.cy.baseVal.value);
        const place = [...document.querySelectorAll(".box.consumer")].indexOf(box);
        const end = box?.querySelector("title").textContent ?? "nowhere";
        window.endedDots.push({ type: dot.dataset.type, end, place, others: --travelling });
      }
    }
  }).observe(document.body, { childList: true, subtree: true });
}

const LAUNCHERS = {
  chromium: (options) => chromium.launch({ ...options, args: ["--disable-gpu", "--disable-quic"] }),
  // This channel drives an unpatched Firefox, over WebDriver BiDi.
  firefox: (options) => firefox.launch({ ...options, channel: "moz-firefox" }),
};

async function main(kind, executablePath, downloadsPath) {
  const browser = await LAUNCHERS[kind]({ executablePath, downloadsPath });
  let page, problems, requests, hasOwnClock;

  async function newTab() {
    await page?.close();
    page = await browser.newPage({ ignoreHTTPSErrors: true });
    page.setDefaultTimeout(30_000);
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("request", (request) => requests.push(request.url()));
    page.on("console", (message) => {
      // Chromium also logs each refusal by the API, which is the page's to explain.
      const isRefusal = message.location().url.includes("/api/");
      if (message.type() === "error" && !isRefusal) problems.push(message.text());
    });
  }

  const verbs = {
    // Starting a tab takes longer than most tests, so one is used again, unless its clock has been replaced.
    async open(url) {
      if (!page || hasOwnClock) await newTab();
      else await page.evaluate(() => sessionStorage.clear());
      [problems, requests, hasOwnClock] = [[], [], false];
      await page.setViewportSize({ width: 1280, height: 720 });
      const response = await page.goto(url);
      requests = requests.slice(requests.findLastIndex((each) => each === response.url()));
      return response.headers();
    },
    go: (hash) => page.evaluate((to) => void (location.hash = to), hash),
    address: () => page.evaluate(() => location.href),
    refresh: () => page.evaluate(() => dispatchEvent(new Event("refresh"))),
    controlClock: () => page.clock.install().then(() => (hasOwnClock = true)),
    stopClock: async () => page.clock.pauseAt((await page.evaluate(() => Date.now())) + 60_000),
    runClock: (milliseconds) => page.clock.runFor(milliseconds),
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
    watchDots: () => page.evaluate(watchDots),
    dots: () => page.evaluate(() => window.endedDots),
    // In pixels on the screen, whatever the drawing is scaled by.
    smallestText: (selector) =>
      page.locator(selector).evaluate((drawing) => {
        const texts = [...drawing.querySelectorAll("text, .name, .note")];
        return drawing.getScreenCTM().a * Math.min(...texts.map((text) => parseFloat(getComputedStyle(text).fontSize)));
      }),
    texts: (selector) => page.locator(selector).allTextContents(),
    evaluate: (expression) => page.evaluate(expression),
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

main(...process.argv.slice(2));
