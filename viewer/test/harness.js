// Runs the real binary and a real browser. tests/e2e/viewer.rs sets CLRSCOPE, and the snapshots SLOW and FIXED.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";

export const { CLRSCOPE, SLOW, FIXED, SCREENSHOTS } = process.env;
export const folder = mkdtempSync(join(tmpdir(), "clrscope-"));
export const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
});
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

export const clrscope = (...args) => execFileSync(CLRSCOPE, args, { maxBuffer: 1 << 30 });

/** Opens the viewer on some files, or with none on the home page of HOME_FOLDER.
 * The test fails if the page throws, or asks any other server for anything. */
export async function view(test, ...files) {
  const server = spawn(CLRSCOPE, ["view", "--no-open", ...files], {
    cwd: process.env.HOME_FOLDER,
    stdio: ["ignore", "pipe", "ignore"],
  });
  test.after(() => server.kill());
  const address = String((await once(server.stdout, "data"))[0]).trim();
  const context = await browser.newContext({
    viewport: { width: 1360, height: 800 },
    permissions: ["clipboard-read", "clipboard-write"],
  });
  const [page, faults] = [await context.newPage(), []];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "request",
    (request) => request.url().startsWith(address.split("?")[0]) || faults.push(request.url()),
  );
  test.after(() => context.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(address);
  await page.getByRole("heading", { level: 1 }).waitFor();
  return Object.assign(page, { server });
}

/** Waits until every answer is in and drawn. With SCREENSHOTS set to a folder, it saves a picture there. */
export async function settled(page, picture) {
  const frames = () =>
    page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
  do {
    await frames();
    await page.waitForFunction(() => !document.querySelector("[aria-busy=true]"));
    await frames();
  } while ((await page.locator("[aria-busy=true]").count()) > 0);
  if (SCREENSHOTS && picture) await page.screenshot({ path: join(SCREENSHOTS, `${picture}.png`) });
}

export const chips = (page) => page.locator(".chip").allTextContents();
export const open = (page, title) => page.getByRole("navigation").getByText(title, { exact: true }).click();
