import { totalmem } from "node:os";
import { expect, test } from "vitest";
import { node, script } from "../support/index.js";

const PRELUDE = `import { setTimeout as sleep } from "node:timers/promises";
  import { Handler } from "kube-healthz";
  import { memoryCheck } from "kube-healthz/checks";
  const handler = new Handler({ logger: false, timeoutMs: 20_000, checks: { memory: memoryCheck({ maxRssRatio: 1 }) } });
  const failure = async () => (await handler.run()).checks[0].error?.message;
  const mebibyte = () => Array.from({ length: 128 }, () => new Array(1024).fill(0.5));
  const kept = [];`;

// It ends either way: with the check's message, or out of memory.
const LEAK = `${PRELUDE}
  let message;
  while (!(message = await failure())) { kept.push(mebibyte()); await sleep(1); }
  console.log(message);`;

test.each([
  [64, ["--max-old-space-size=64"]],
  [128, ["--max_old_space_size=128"]],
  [128, ["--max-old-space-size=128", "--max-semi-space-size=24"]],
  [512, ["--max-old-space-size=512"]],
])(
  "a leak fails the check before it ends the process, with %i MiB: %j",
  { timeout: 90_000 },
  async (size, flags) => {
    const program = script(LEAK, flags);
    expect([await program.exited, program.output]).toEqual([
      0,
      expect.stringMatching(new RegExp(`^heap is [\\d.]+ MiB; the limit is 70% of ${size}.0 MiB\\n$`)),
    ]);
  },
);

test("so does a leak into a Map", { timeout: 90_000 }, async () => {
  const program = script(
    `${PRELUDE}
    const cache = new Map();
    while (!(await failure())) {
      for (let count = 0; count < 3000; count++) cache.set(\`key \${cache.size}\`, { at: Math.random() });
      await sleep(1);
    }`,
    ["--max-old-space-size=128"],
  );
  expect([await program.exited, program.output]).toEqual([0, ""]);
});

const PERCENTAGE = "--max-old-space-size-percentage";

test.runIf(process.allowedNodeEnvironmentFlags.has(PERCENTAGE))("the limit may be a percentage", async () => {
  const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  const program = script(LEAK, [`${PERCENTAGE}=${((200.5 * 2 ** 20) / memory) * 100}`]);
  expect([await program.exited, program.output]).toEqual([0, expect.stringContaining("70% of 200.0 MiB")]);
});

test("the limit may come from NODE_OPTIONS", async () => {
  const program = node(["--input-type=module", "-e", LEAK], { NODE_OPTIONS: "--max-old-space-size=96" });
  expect([await program.exited, program.output]).toEqual([0, expect.stringContaining("70% of 96.0 MiB")]);
});

test("garbage does not fail it, and it recovers once a leak is freed", async () => {
  const program = script(
    `${PRELUDE}
    const used = () => process.memoryUsage().heapUsed / 2 ** 20;
    while (used() < 105) kept.push(mebibyte());
    kept.length = 20;
    console.log(used() > 96, await failure());
    while (!(await failure())) { kept.push(mebibyte()); await sleep(1); }
    kept.length = 0;
    while (await failure()) await sleep(10);
    console.log("recovered");`,
    ["--max-old-space-size=128"],
  );
  expect([await program.exited, program.output]).toEqual([0, "true undefined\nrecovered\n"]);
});

const MIB = 2 ** 20;
const V1 = "memory/memory";

test.each([
  ["a soft limit alone", MIB, { "memory.high": MIB, "memory.max": "max" }, "pass"],
  ["a soft limit and a hard one", MIB, { "memory.high": MIB, "memory.max": 2 * MIB }, "90% of 2.0 MiB"],
  ["v1's soft limit", MIB, { [`${V1}.soft_limit_in_bytes`]: MIB, [`${V1}.limit_in_bytes`]: 2 ** 40 }, "pass"],
  [
    "three workers",
    512 * MIB,
    { "memory.max": 512 * MIB, "memory.stat": `anon ${460 * MIB}\nfile ${40 * MIB}\nshmem ${10 * MIB}` },
    "the container's memory is 470.0 MiB; the limit is 90% of 512.0 MiB",
  ],
  [
    "page cache",
    512 * MIB,
    { "memory.max": 512 * MIB, "memory.stat": `anon ${MIB}\nfile ${500 * MIB}\ninactive_anon ${500 * MIB}` },
    "pass",
  ],
  [
    "three workers under v1",
    512 * MIB,
    { [`${V1}.limit_in_bytes`]: 512 * MIB, [`${V1}.stat`]: `rss 1\ntotal_rss ${470 * MIB}\ntotal_shmem 0` },
    "the container's memory is 470.0 MiB",
  ],
])("a cgroup with %s", async (_name, constrained, files, expected) => {
  const program = script(`import fs from "node:fs";
    import { syncBuiltinESMExports } from "node:module";
    import { memoryCheck } from "kube-healthz/checks";
    process.constrainedMemory = () => ${constrained};
    fs.readFileSync = (path) => String((${JSON.stringify(files)})[path.replace("/sys/fs/cgroup/", "")] ?? "");
    syncBuiltinESMExports();
    try { memoryCheck()(); console.log("pass"); } catch ({ message }) { console.log(message); }`);
  expect([await program.exited, program.output]).toEqual([0, expect.stringContaining(expected)]);
});
