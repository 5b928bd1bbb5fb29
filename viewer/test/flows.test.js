import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { chips, clrscope, FIXED, folder, open, settled, SLOW, view } from "./harness.js";

const selected = (page) => page.locator("tr[aria-selected=true]").textContent();

test("a finding leads to its method, and on to the line in the editor", async (t) => {
  const page = await view(t, SLOW);
  await settled(page, "overview");
  await page.getByRole("link", { name: "Sync over async" }).click();
  await settled(page, "tree");
  assert.match(await selected(page), /Shop\.ExchangeRate/);
  await page.keyboard.press("c");
  await page.getByText("Copied").waitFor();
  assert.match(
    await page.evaluate(() => navigator.clipboard.readText()),
    /^ {3}at Orders\.Shop\.ExchangeRate\n {3}at Orders\.Shop\.GetPrice/,
  );

  await page.keyboard.press("m");
  await settled(page, "method");
  assert.match(await page.getByRole("table", { name: "Callers" }).textContent(), /GetPrice/);
  assert.match(await page.locator(".hottest").textContent(), /rate/);
  assert.match(
    await page.getByRole("link", { name: "VS Code" }).first().getAttribute("href"),
    /^vscode:\/\/file\/.*Shop\.cs:\d+$/,
  );
});

test("filters intersect, live in the address, and come off again", async (t) => {
  const page = await view(t, SLOW);
  await open(page, "Requests");
  await settled(page, "requests");
  await page.getByRole("table", { name: "Groups" }).getByText("GET /orders/{id}").click();
  await open(page, "SQL commands");
  await settled(page, "sql");
  await page.getByRole("table", { name: "Groups" }).getByText("FROM Products").click();
  await page.reload();
  await settled(page);
  assert.deepEqual(await chips(page), [
    "requestGET /orders/{id}×",
    "nameSELECT * FROM Products WHERE Id = ?×",
  ]);
  await page.goBack();
  await open(page, "Lock contention");
  await page.getByText("Nothing passes these filters.").waitFor();
  await settled(page, "empty");
  await page.locator(".chip").click();
  await page.getByRole("table", { name: "Groups" }).getByText("Orders.Shop.Checkout").waitFor();
  await settled(page, "locks");
});

test("the hot spots are those of the command line, and a method can be hidden or focused", async (t) => {
  const page = await view(t, SLOW);
  await page.getByLabel("Measure").selectOption("cpu");
  await open(page, "Hot spots");
  await settled(page, "hot-spots");
  const { methods } = JSON.parse(clrscope("report", SLOW, "--json", "--fold", "framework"));
  assert.deepEqual(
    (await page.locator("td .name").allTextContents()).slice(0, 3),
    methods.slice(0, 3).map((method) => method.name),
  );
  await page.keyboard.press("x");
  await settled(page);
  assert.ok(!(await page.locator("td .name").allTextContents()).includes(methods[0].name));

  await page.keyboard.press("r");
  await page.getByRole("searchbox").fill("hasvalid");
  await settled(page);
  await page.keyboard.press("Escape");
  await page.keyboard.press("f");
  await page.getByLabel("Fold framework").uncheck();
  await page.keyboard.press("3");
  await settled(page);
  assert.match(await page.locator("tbody tr").first().textContent(), /100\.0%.*HasValidEmail/);
  await page.keyboard.press("Home");
  await page.keyboard.press("ArrowLeft");
  await settled(page);
  assert.equal(await page.locator("tbody tr").count(), 1);
  await page.keyboard.press("h");
  await settled(page, "tree-unfolded");
  assert.match(await page.locator("tbody").textContent(), /Regex/);
});

test("the timeline shows a wait's stack and waker, and its ranges and threads filter", async (t) => {
  const page = await view(t, SLOW);
  await open(page, "Timeline");
  await settled(page, "timeline");
  await open(page, "Requests");
  await page.getByRole("table", { name: "Groups" }).getByText("POST /checkout").click();
  await settled(page);
  await page.getByRole("table", { name: "Events" }).locator("tbody tr").first().click();
  await open(page, "Timeline");
  await settled(page);
  const box = await page.getByRole("img", { name: "Timeline" }).boundingBox();
  const [x, left] = [box.x + box.width / 2, box.x + 300];
  let y = box.y + 24;
  do await page.mouse.move(x, (y += 10)).then(() => settled(page));
  while (y < box.y + 300 && !(await page.getByRole("status").textContent()).includes("Lock"));
  await page.mouse.click(x, y);
  assert.match(
    await page.getByLabel("Moment").textContent(),
    /^Lock.*POST \/checkout.*Woken by .*Shop\.Checkout/s,
  );
  await page.keyboard.press("r");
  await page.keyboard.press("-");
  await page.waitForURL((url) => url.searchParams.has("zoom"));
  await settled(page, "timeline-wait");

  await page.mouse.move(left, y);
  await page.mouse.down();
  await page.mouse.move(left + 200, y, { steps: 3 });
  await page.mouse.up();
  await page.mouse.click(box.x + 40, y);
  await settled(page, "timeline-range");
  assert.match((await chips(page)).join(), /^time[\d.]+ s to [\d.]+ s×,thread\d+×$/);
});

test("the flame graph searches and zooms, in either theme", async (t) => {
  const page = await view(t, SLOW);
  await page.getByLabel("Measure").selectOption("cpu");
  await page.getByLabel("Fold framework").uncheck();
  await open(page, "Flame graph");
  await settled(page, "flame");
  await page.keyboard.press("t");
  assert.equal(await page.locator("html").getAttribute("data-theme"), "dark");
  await page.getByRole("searchbox").fill("regex");
  await page.getByText(/^[1-9][\d.]+% matches$/).waitFor();
  await page.getByRole("img", { name: "Flame graph" }).click({ position: { x: 20, y: 50 } });
  await settled(page, "flame-dark");
  assert.ok(await page.getByRole("button", { name: "Zoom out" }).isEnabled());
  await page.keyboard.press("?");
  await page.getByRole("dialog").getByText("Expand the hot path").waitFor();
  await settled(page, "keys");
});

test("two snapshots open as a comparison", async (t) => {
  const page = await view(t, SLOW, FIXED);
  await settled(page);
  await page.getByLabel("Basis").selectOption("request");
  await page.getByRole("button", { name: "Draw" }).click();
  await settled(page, "compare");
  const row = page.getByRole("table", { name: "Changes" }).getByRole("row", { name: "ExchangeRate" });
  assert.match(await row.locator(".faster").first().textContent(), /−100%/);
});

test("names stay text, recursion counts once, and errors say what to do", async (t) => {
  const [file, hostile] = [join(folder, "<b>.folded"), 'A.<img src=x onerror="throw 1">'];
  writeFileSync(file, `A.Main;A.Walk;A.Visit;A.Walk;A.Visit;A.Walk 6\nA.Main;${hostile} 4\n`);
  const page = await view(t, file);
  await page.getByTitle(hostile).waitFor();
  await page.getByTitle("A.Walk").click();
  await settled(page);
  assert.deepEqual(await page.getByRole("table", { name: "Callers" }).locator("tbody tr").allTextContents(), [
    "6100.0%A.Main",
    "6100.0%A.Visit",
  ]);
  assert.equal(await page.locator("img, b").count(), 0);

  await page.getByLabel("Kind of filter").selectOption("request");
  await page.getByLabel("Add a filter").fill("/orders");
  await page.keyboard.press("Enter");
  assert.match(await page.getByRole("alert").textContent(), /--events \+http/);
  await settled(page, "error");
  page.server.kill();
  await page.getByRole("button", { name: "Start over" }).click();
  await page.getByText("clrscope has stopped").waitFor();
});
