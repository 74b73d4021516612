import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { recipe } from "./docs.js";
import { get } from "./http.js";
import { freePort, launch } from "./processes.js";

/** Runs the README's first program in `folder`, with its search server down, and compares what the README shows. */
export async function expectReadmeToHold(folder) {
  const port = await freePort();
  const eureka = recipe("README.md", "A status for Eureka", "js");
  const source = recipe("README.md", "The Handler")
    .replace("3000", `${port}, "127.0.0.1"`)
    .replace("9200", `${await freePort()}`);
  writeFileSync(join(folder, "readme.mjs"), source + eureka);
  const program = launch(process.execPath, ["readme.mjs"], { cwd: folder });
  onTestFinished(() => program.stop());
  await program.printed(new RegExp(`^${eureka.split("// ")[1]}`, "m"), 20_000);

  const shown = recipe("README.md", "The Handler", "console");
  let real = "";
  for (const [command, path] of shown.matchAll(/^\$ curl '?localhost:3000([^'\n]*)'?\n/gm))
    real += `${command}${(await get(port, path)).body.trimEnd()}\n`;
  expect(real).toBe(shown);
  await program.printed("health check failed");
  expect(program.logs()).toMatchObject([{ endpoint: "readyz", check: "search", msg: "health check failed" }]);
}
