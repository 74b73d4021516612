// A Handler whose checks pass, fail, hang and flap, and come and go. A check's name says what it may report.
import { once } from "node:events";
import http from "node:http";
import { Handler } from "kube-healthz";
import { heapAfterGc, serveParent } from "../bench/tools.js";

const problems = [];
process.on("unhandledRejection", (error) => problems.push(`unhandled rejection: ${String(error)}`));
process.on("warning", ({ message }) => problems.push(`warning: ${message}`));

const pick = (items) => items[Math.floor(Math.random() * items.length)];
const after = (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value));
const passes = [() => true, async () => {}, () => new Promise(setImmediate), ({ signal }) => !signal.aborted];
const fails = [
  () => false,
  () => JSON.parse(""),
  () => Promise.reject(),
  () => after(1, new Error("pg://u:hunter2@db")),
];
const hangs = [() => new Promise(() => {}), ({ signal }) => once(signal, "abort"), () => after(200)];

let hungCalls = 0;
const kinds = {
  pass: () => ({
    check: (context) => pick(passes)(context),
    timeoutMs: 10_000,
    ...pick([{}, { cacheMs: 5 }]),
  }),
  fail: () => ({
    check: (context) => pick(fails)(context),
    ...pick([{}, { cacheMs: 5 }, { intervalMs: 5 }]),
  }),
  hang: () => ({ check: pick(hangs.slice(0, 2)), intervalMs: pick([undefined, 5]) }),
  warn: () => ({ ...kinds.fail(), optional: true }),
  flap: () => ({
    check: (context) => pick(Math.random() < 0.01 ? hangs : [...passes, ...passes, ...fails])(context),
    failureThreshold: pick([1, 3]),
    successThreshold: pick([1, 2]),
  }),
};

const stuck = () => {
  hungCalls++;
  return new Promise(() => {});
};
const logger = { info() {}, warn() {}, error: ({ err }) => problems.push(`logged: ${err}`) };
const handler = new Handler({
  logger,
  timeoutMs: 5,
  checks: { "pass-always": () => true, "hang-always": stuck },
});

const names = [];
let serial = 0;
function churn() {
  const kind = pick(["pass", "pass", "flap", ...Object.keys(kinds)]);
  names.push(`${kind}-${serial++}`);
  handler.add(names.at(-1), kinds[kind]());
  if (names.length > 6) handler.remove(names.shift());
}
setInterval(churn, 20);

const server = http.createServer(handler.middleware()).listen(0, "127.0.0.1");
await once(server, "listening");
serveParent({ port: server.address().port }, () => ({
  heap: heapAfterGc(),
  problems,
  hungCalls,
  added: serial,
}));
