// `npm run bench` runs every part; `npm run bench -- probes redis` runs some.
import os from "node:os";

const PARTS = [
  "probes",
  "requests",
  "idle",
  "redis",
  "prober",
  "discovery",
  "memory",
  "masking",
  "footprint",
  "peers",
  "cluster",
];
const chosen = process.argv.length > 2 ? process.argv.slice(2) : PARTS;
const unknown = chosen.find((part) => !PARTS.includes(part));
if (unknown) throw new Error(`no benchmark is named ${unknown}; use ${PARTS.join(", ")}`);

console.log(`Node ${process.version}, ${os.availableParallelism()} cores of ${os.cpus()[0].model}`);
for (const part of chosen) await (await import(`./${part}.js`)).run();
