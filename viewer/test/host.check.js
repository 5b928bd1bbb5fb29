// Run by tests/e2e/host/containers.rs, with its snapshot in HOST.

import assert from "node:assert/strict";
import { test } from "node:test";
import { chips, settled, view } from "./harness.js";

test("a host is grouped by container, pod and unit, and a click keeps one", async (t) => {
  const page = await view(t, process.env.HOST);
  await settled(page, "host");
  const card = (name) => page.locator(".card", { has: page.getByRole("heading", { name }) });
  assert.equal(await card("By container").getByRole("link").count(), 3);
  await card("By unit").getByText("web.service").waitFor();
  await card("By pod").getByText("shop/orders-7d9f").click();
  await settled(page);
  assert.deepEqual(await chips(page), ["podshop/orders-7d9f×"]);
  const methods = await card("Top methods").textContent();
  assert.ok(methods.includes("First") && !methods.includes("Sixty"), methods);
});
