// `npm run soak` runs every part; `npm run soak -- game-day --rollouts 5` runs a short game day.
import { parseArgs } from "node:util";

const PARTS = ["stops", "game-day", "probes"];
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: "string", default: "1" },
    stops: { type: "string", default: "1000" },
    rollouts: { type: "string", default: "200" },
  },
});
const options = Object.fromEntries(Object.entries(values).map(([name, text]) => [name, Number(text)]));
const chosen = positionals.length > 0 ? positionals : PARTS;

if (chosen.some((part) => !PARTS.includes(part))) throw new Error(`the parts are ${PARTS.join(", ")}`);
if (!Object.values(options).every((count) => Number.isInteger(count) && count > 0))
  throw new Error("--seed, --stops and --rollouts take a whole number above 0");

const maxMinutes = 30 + options.rollouts / 2;
setTimeout(() => {
  throw new Error(`the soak ran for ${maxMinutes} minutes`);
}, maxMinutes * 60_000).unref();

for (const part of chosen) await (await import(`./${part}.js`)).run(options);
