// Each export is read back by a reader that is not ours, and must give the totals of `report`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { Profile } from "pprof-format";
import { browser, clrscope, folder, SLOW } from "./harness.js";

const METHOD = "Orders.Shop.ChargeCard";
const FILTERS = ["--measure", "wall"];
const report = JSON.parse(clrscope("report", SLOW, "--json", ...FILTERS));
const expected = report.methods.find((method) => method.name === METHOD).total;

const assertNear = (milliseconds, share) =>
  assert.ok(Math.abs(milliseconds / expected - 1) < share, `${milliseconds} ms, not ${expected}`);
const sum = (values) => values.reduce((total, value) => total + Number(value), 0);

function exported(format, name) {
  clrscope("export", SLOW, "--format", format, "-o", join(folder, name), ...FILTERS);
  return join(folder, name);
}

/** The method's milliseconds in each thread that speedscope finds in a file, added up from speedscope's own export. */
async function readBySpeedscope(file) {
  const page = await browser.newPage();
  await page.goto(import.meta.resolve("speedscope/dist/release/index.html"));
  await page.locator("input[type=file]").setInputFiles(file);
  await page.getByText("Time Order").waitFor();
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Export").click()]);
  const { shared, profiles } = JSON.parse(readFileSync(await download.path(), "utf8"));
  await page.close();
  const times = profiles.map(({ events, unit }) => {
    const own = events.filter((event) => shared.frames[event.frame].name === METHOD);
    return (
      sum(own.map((event) => (event.type === "C" ? event.at : -event.at))) /
      { nanoseconds: 1e6, microseconds: 1e3 }[unit]
    );
  });
  return sum(times);
}

test("pprof", () => {
  const profile = Profile.decode(gunzipSync(readFileSync(exported("pprof", "a.pb.gz"))));
  const name = (id) => {
    const [{ functionId }] = profile.location.find((location) => location.id === id).line;
    return profile.stringTable.strings[profile.function.find((known) => known.id === functionId).name];
  };
  const wanted = profile.location.map((location) => location.id).filter((id) => name(id) === METHOD);
  assertNear(
    sum(
      profile.sample
        .filter((sample) => sample.locationId.some((id) => wanted.includes(id)))
        .map((sample) => sample.value[0]),
    ) / 1e6,
    1e-4,
  );
  assert.equal(profile.stringTable.strings[profile.sampleType[0].unit], "nanoseconds");
});

test("speedscope", async () =>
  assertNear(await readBySpeedscope(exported("speedscope", "a.speedscope.json")), 1e-4));

test("a Chrome trace", async () =>
  assertNear(await readBySpeedscope(exported("chrome", "trace.json")), 0.02));

// The Firefox Profiler's reader needs a newer Node.js than the viewer does, so this walks the tables itself.
test("the Firefox Profiler's format", () => {
  const { threads, meta } = JSON.parse(readFileSync(exported("firefox", "firefox.json"), "utf8"));
  const weights = threads.flatMap(({ samples, stackTable, frameTable, funcTable, stringArray }) => {
    const hasMethod = (stack) =>
      stack !== null &&
      (stringArray[funcTable.name[frameTable.func[stackTable.frame[stack]]]] === METHOD ||
        hasMethod(stackTable.prefix[stack]));
    return samples.weight.filter((_, index) => hasMethod(samples.stack[index]));
  });
  assertNear(sum(weights) * meta.interval, 0.02);
});
