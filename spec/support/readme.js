import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { codeBlocks } from "./docs.js";
import { get, statusOf } from "./http.js";
import { freePort, launch, until } from "./processes.js";

const STEPS = codeBlocks("README.md", "ts").map(({ code }) => code);

/** Runs the README's program in `folder` as it stands after each step, with its search server down. */
export async function expectReadmeToHold(folder) {
  expect(STEPS).toHaveLength(3);
  for (const count of [1, 2, 3]) {
    const [port, searchPort] = [await freePort(), await freePort()];
    const source = STEPS.slice(0, count)
      .join("")
      .replace("3000", `${port}, "127.0.0.1"`)
      .replace("9200", searchPort);
    writeFileSync(join(folder, "readme.mjs"), `${source} console.log("all steps have run");`);
    const program = launch(process.execPath, ["readme.mjs"], {
      cwd: folder,
      env: { KUBE_HEALTHZ_DELAY: "3" },
    });
    onTestFinished(() => program.stop());
    await program.printed("all steps have run", 20_000);
    await until(() => statusOf(port, "/healthz"));

    expect(await statusOf(port, "/readyz")).toBe(500);
    await expectRepliesAsShown(port, count);
    await program.printed("health check failed");
    expect(program.logs()).toMatchObject([
      { endpoint: "readyz", check: "search", msg: "health check failed" },
    ]);
    if (count > 1) expect(program.output).toMatch(new RegExp(`^${STEPS[1].split("// ")[1]}`, "m"));
    if (count === 3) await expectDrain(program, port, searchPort);
    await program.stop();
  }
}

async function expectRepliesAsShown(port, step) {
  const [{ code: shown }] = codeBlocks("README.md", "console");
  let real = "";
  for (const [command, path] of shown.matchAll(/^\$ curl '?localhost:3000([^'\n]*)'?\n/gm))
    real += `${command}${(await get(port, path)).body.trimEnd()}\n`;
  // The third step adds a check of its own.
  expect(real).toBe(step === 3 ? shown.replaceAll("readyz check", "[+]shutdown ok\n$&") : shown);
}

async function expectDrain(program, port, searchPort) {
  let searchStatus = 302;
  const search = createServer((req, res) =>
    res.writeHead(req.url === "/" ? searchStatus : 200, { location: "/login" }).end(),
  );
  await once(search.listen(searchPort, "127.0.0.1"), "listening");
  onTestFinished(() => search.close());
  expect(await statusOf(port, "/readyz")).toBe(500);
  searchStatus = 200;
  for (const path of ["/readyz", "/livez", "/startupz"])
    await until(async () => (await statusOf(port, path)) === 200);

  const exited = program.stop("SIGTERM");
  await program.printed("shutdown started");
  expect([await statusOf(port, "/readyz"), await statusOf(port, "/healthz"), await exited]).toEqual([
    500, 200, 0,
  ]);
}
