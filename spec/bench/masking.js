// How long one probe blocks the event loop when its check fails with a megabyte that is awkward to mask.
import { Handler } from "kube-healthz";
import { median } from "./tools.js";

const PLAIN = "plain words ";
const AWKWARD = [
  "://a:",
  "password='",
  "?a",
  "; pwd=a ",
  "http://",
  "x-",
  "bearer ",
  "eyJ",
  " -p",
  "curl -u ",
  "http://a/.",
  "eyJa.",
  "--a",
  "token: a",
  "A_KEY",
  'pwd\\":\\"',
  'token:"\\',
];
const logger = { info() {}, warn() {}, error() {} };

async function msToLog(piece) {
  const times = [];
  for (let round = 0; round < 7; round++) {
    // The spaces keep the cut from dropping all of it as one word.
    const error = new Error(`${piece.repeat(8000 / piece.length)} `.repeat(130));
    const startedAt = performance.now();
    await new Handler({ logger, checks: { db: () => error } }).run();
    times.push(performance.now() - startedAt);
  }
  return median(times);
}

export async function run() {
  const rows = {};
  for (const piece of [PLAIN, ...AWKWARD]) rows[piece] = { ms: Number((await msToLog(piece)).toFixed(1)) };
  console.table(rows);
}
