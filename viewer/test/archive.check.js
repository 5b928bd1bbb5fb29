// Run by tests/e2e/host/agent.rs, with the agent's folder in ARCHIVE and a time in BETWEEN.

import assert from "node:assert/strict";
import { test } from "node:test";
import { settled, view } from "./harness.js";

test("the agent's folder opens at a time", async (t) => {
  const page = await view(t, process.env.ARCHIVE, "--to", process.env.BETWEEN);
  await settled(page, "archive");
  const methods = await page.getByRole("table", { name: "Top methods" }).textContent();
  assert.ok(methods.includes("Sixty") && !methods.includes("Burn"), methods);
  assert.match(await page.locator("header").textContent(), /\d{4}-\d\d-\d\d \d\d:\d\d:\d\d/);
});
