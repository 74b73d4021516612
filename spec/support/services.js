// Small services in child processes, for tests that run side by side and mostly wait.
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { afterAll } from "vitest";
import { fromRoot } from "./index.js";
import { launch } from "./processes.js";

/** The shells above the test runner are none of the tests' business. */
export const OF_THE_RUNNER = /^a shell above/;

/**
 * What a service's code takes as given. `/work/MS` answers after that long, `/events` is an endless event stream,
 * `/poll` is never answered, and any other path is a 404. `listen` prints the port.
 */
const GIVENS = `import http from "node:http";
  import { setTimeout as sleep } from "node:timers/promises";
  const say = (text) => console.log("said:", text);
  const held = new Set();
  function app(req, res) {
    const [, route, ms] = req.url.split("/");
    if (route === "work") return console.log("work began"), void setTimeout(() => res.end("done"), Number(ms ?? Math.random() * 20));
    if (route !== "events" && route !== "poll") return res.writeHead(404).end();
    held.add(res.on("close", () => held.delete(res)));
    if (route === "events") res.writeHead(200, { "content-type": "text/event-stream" }).write("data: hello\\n\\n");
    console.log("held");
  }
  const listen = (server = http.createServer(app)) =>
    server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`;

/** Gives a `start` whose processes last until the tests of the file have ended. */
export function useServices(defaults = {}) {
  const programs = [];
  // Inside the package, so that its files can import that by name.
  let folder;
  afterAll(async () => {
    await Promise.all(programs.map((program) => program.stop()));
    if (folder) rmSync(folder, { recursive: true });
  });
  return async function start(code, options = {}) {
    const { flags = [], env, ready = /port (\d+)\./ } = { ...defaults, ...options };
    folder ??= mkdtempSync(fromRoot("spec/.snippets-"));
    const file = join(folder, `service-${programs.length}.js`);
    writeFileSync(file, `${GIVENS}\n${code}`);
    const program = launch(process.execPath, [...flags, file], { env, cwd: fromRoot("") });
    programs.push(program);
    const [, port] = await program.printed(ready, 30_000);
    return Object.assign(program, {
      port: Number(port),
      said: () => program.output.match(/(?<=^said: ).*/gm) ?? [],
      warnings: () =>
        program.logs().flatMap(({ level, msg }) => (level > 30 && !OF_THE_RUNNER.test(msg) ? msg : [])),
    });
  };
}

/** Resolves once the reply has begun. `ended` resolves to its text, or to the code of the error that cut it. */
export async function openStream(port, path = "/events", options = {}) {
  const request = http.request({ host: "127.0.0.1", port, path, agent: false, ...options }).end();
  const [response] = await once(request, "response");
  const ended = response.toArray().then(
    (chunks) => chunks.join(""),
    ({ code }) => code,
  );
  return { ended };
}
