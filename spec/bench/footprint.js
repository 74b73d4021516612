// Import time and installed size, each library in an empty project of its own.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { createProject, pack } from "../support/consumer.js";
import { scratchFolder } from "../support/real-servers.js";
import { median, shuffled } from "./tools.js";

const PEERS = {
  "@godaddy/terminus": "4",
  lightship: "9",
  "@nestjs/terminus": "11",
};
const ROUNDS = 21;
// Its CommonJS build throws on load.
const ESM_ONLY = "lightship";

function kilobytes(folder) {
  const files = readdirSync(folder, { recursive: true }).map((file) => statSync(join(folder, file)));
  return Math.round(files.reduce((sum, file) => sum + (file.isFile() ? file.size : 0), 0) / 1024);
}

export function run() {
  const folder = scratchFolder();
  try {
    const specs = [
      ["kube-healthz", pack(folder.path)],
      ...Object.entries(PEERS).map(([name, major]) => [name, `${name}@${major}`]),
    ];
    const projects = specs.map(([name, spec], index) => {
      const path = join(folder.path, `${index}`);
      const timed = (load) =>
        `const start = performance.now(); ${load}("${name}"); console.log(performance.now() - start);`;
      const files = { "time.mjs": timed("await import"), "time.cjs": timed("require") };
      return {
        name,
        modules: join(path, "node_modules"),
        exec: createProject(path, [spec], files),
        mjs: [],
        cjs: [],
      };
    });
    for (let round = 0; round < ROUNDS; round++) {
      for (const project of shuffled(projects)) {
        for (const kind of project.name === ESM_ONLY ? ["mjs"] : ["mjs", "cjs"])
          project[kind].push(Number(project.exec(process.execPath, `time.${kind}`)));
      }
    }
    const row = ({ name, modules, mjs, cjs }) => ({
      "import, ms": median(mjs).toFixed(1),
      "require, ms": median(cjs)?.toFixed(1) ?? "none",
      "own KiB": kilobytes(join(modules, name)),
      "with dependencies, KiB": kilobytes(modules),
    });
    console.log("\nFootprint");
    console.table(Object.fromEntries(projects.map((project) => [project.name, row(project)])));
  } finally {
    folder.remove();
  }
}
