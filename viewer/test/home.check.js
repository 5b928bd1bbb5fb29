// Run by tests/e2e/control/mod.rs, with a busy process in PID and a run configuration in HOME_FOLDER.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { test } from "node:test";
import { settled, view } from "./harness.js";

const { HOME_FOLDER, PID } = process.env;
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const saved = () => readdirSync(HOME_FOLDER).filter((name) => name.endsWith(".csnap"));

test("a process is picked, recorded and opened, and the recording goes on from there", async (t) => {
  const page = await view(t);
  await page.getByText(`pid ${PID} `).click();
  await settled(page, "home");
  await press(page, "Start");
  await page.locator(".hot").first().waitFor();
  await settled(page, "home-recording");
  await press(page, "Get Snapshot");
  await page
    .getByRole("heading", { name: `Scenarios (pid ${PID}` })
    .and(page.locator("h1"))
    .waitFor();
  await page.getByRole("navigation").getByText("Hot spots").click();
  await page.getByText("Sixty").first().waitFor();

  await page.getByRole("link", { name: "Home" }).click();
  await page.getByText("Paused").waitFor();
  await press(page, "Start");
  await page.getByText("Collecting").waitFor();
  await press(page, "Drop");
  await press(page, "Detach");
  await page.getByText("is over").waitFor();
  assert.equal(saved().length, 1);
  await page.getByRole("link", { name: saved()[0] }).click();
  await page.getByRole("navigation").waitFor();
});

test("a run configuration is launched in its own mode, and killed", async (t) => {
  const page = await view(t);
  await page.getByText("<b>job").click();
  await press(page, "Start");
  await page.getByText("Work.Burn").waitFor();
  const pid = (await page.getByRole("heading", { name: "(pid" }).textContent()).match(/pid (\d+)/)[1];
  await press(page, "Kill");
  await page.getByRole("link", { name: "Open its last snapshot" }).click();
  await page.getByRole("navigation").getByText("Hot spots").click();
  await page.getByRole("columnheader", { name: "Calls" }).waitFor();
  assert.ok(!existsSync(`/proc/${pid}`));
});

test("the page can name only what is listed, and closing the viewer saves", async (t) => {
  const page = await view(t);
  const status = async (path, init = { method: "POST" }) =>
    (await fetch(new URL(path, page.url()), init)).status;
  const refused = [
    await status("api/record?command=touch&program=touch&arguments=planted"),
    await status("api/record?configuration=touch%20planted"),
    await status("api/record?pid=Scenarios"),
    await status(`api/record?pid=${PID}`, {}),
    await status(`api/record?pid=${PID}`, { method: "POST", headers: { origin: "http://example.com" } }),
    await status("snapshots/clrscope.toml/api/about", {}),
    await status(`snapshots/.%2F${saved()[0]}/api/about`, {}),
  ];
  assert.deepEqual(refused, [400, 400, 400, 400, 403, 400, 400]);
  const before = saved().length;
  assert.deepEqual([await status(`api/record?pid=${PID}`), await status("api/kill")], [200, 400]);
  page.server.kill("SIGINT");
  assert.deepEqual(await once(page.server, "exit"), [0, null]);
  assert.equal(saved().length, before + 1);
});
