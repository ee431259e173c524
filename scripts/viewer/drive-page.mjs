// Opens a 3D page in headless Chromium with the network off, performs actions, and prints its states as JSON.
// Usage: node drive-page.mjs CHROMIUM PAGE.html '[["click", 450, 300], ["screenshot", "page.png"]]'
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const LOAD_TIMEOUT_MS = 180000;
const [executablePath, pagePath, actionsJson] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--enable-unsafe-swiftshader"] });
const page = await browser.newPage({ viewport: { width: 900, height: 600 }, offline: true });
page.setDefaultTimeout(LOAD_TIMEOUT_MS);
const result = { errors: [], requests: [], states: [] };
page.on("pageerror", (error) => result.errors.push(error.message));
page.on("console", (message) => message.type() === "error" && result.errors.push(message.text()));
page.on("request", (request) => request.isNavigationRequest() || result.requests.push(request.url()));

const actions = {
  click: (x, y) => page.mouse.click(x, y),
  press: (selector) => page.click(selector),
  resize: (width, height) => page.setViewportSize({ width, height }),
  screenshot: (path) => page.screenshot({ path }),
  async drag(x, y, endX, endY) {
    await page.mouse.move(x, y);
    await page.mouse.down();
    await page.mouse.move(endX, endY);
    await page.mouse.up();
  },
  async scroll(x, y, deltaY) {
    await page.mouse.move(x, y);
    await page.mouse.wheel(0, deltaY);
  },
};

async function readState() {
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  const getTexts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent);
  const values = getTexts("#selection td");
  return {
    title: getTexts("h1")[0],
    status: getTexts("#status")[0],
    legend: getTexts("#legend div"),
    northArrowDegrees: parseFloat(document.querySelector("#north-arrow").style.rotate),
    selection: getTexts("#selection:not([hidden]) h2")[0] ?? null,
    attributes: Object.fromEntries(getTexts("#selection th").map((name, index) => [name, values[index]])),
  };
}

try {
  await page.goto(pathToFileURL(pagePath).href);
  await page.waitForSelector("body:not([data-state=loading])");
  result.states.push(await page.evaluate(readState));
  for (const [name, ...parameters] of JSON.parse(actionsJson)) {
    await actions[name](...parameters);
    result.states.push(await page.evaluate(readState));
  }
} finally {
  await browser.close();
}
console.log(JSON.stringify(result));
