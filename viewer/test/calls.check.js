// Run by tests/e2e/tracing/mod.rs, with two line-by-line snapshots in BEFORE and AFTER.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open, settled, view } from "./harness.js";

const row = (page, text) => page.getByRole("row").filter({ hasText: text }).first().textContent();

test("hot spots and the tree have calls, and the source has hits", async (t) => {
  const page = await view(t, process.env.AFTER);
  await open(page, "Hot spots");
  await page.getByRole("link", { name: "Calls", exact: true }).click();
  await settled(page, "calls");
  assert.match(await page.getByRole("row").nth(1).textContent(), /3,000,150.*Inlinable/);
  await open(page, "Call tree");
  await settled(page);
  assert.match(await row(page, "Collatz"), /22\d\d msLines\.Collatz/);
  await page.getByRole("row").filter({ hasText: "Collatz" }).dblclick();
  await settled(page, "hits");
  await page.getByText(/2 calls of 2\d\d ms/).waitFor();
  assert.match(await row(page, "// test"), /224/);
});

test("a comparison has the calls of both", async (t) => {
  const page = await view(t, process.env.BEFORE, process.env.AFTER);
  await settled(page);
  assert.match(await row(page, "Fibonacci"), /0 → 21,891/);
});
