// Calls a Service from inside the cluster. Half the callers keep their connection, and none retries.
// Each line on standard input is a question, and gets one line of JSON in answer.
import { spawn } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const MAX_LOAD_MS = 20 * 60_000;
const REQUEST_TIMEOUT_MS = 10_000;

const newTally = () => ({ requests: 0, failures: {}, kept: {}, fresh: {} });
let tally = newTally();
let outcome = Promise.resolve(0);
let load = { isRunning: false, ended: Promise.resolve() };

async function get(url, agent = false) {
  const request = http.get(url, { agent, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  const [response] = await once(request, "response");
  return { status: response.statusCode, body: await text(response) };
}

const attempt = (url, agent) => get(url, agent).catch((error) => ({ code: error.code ?? error.name }));

/** Counts each reply under the pod that gave it, and each failure under its kind. */
async function call(kind, { url, maxPauseMs }, databaseShare) {
  const agent = new http.Agent({ keepAlive: kind === "kept", maxSockets: 1 });
  const add = (counts, key) => Object.assign(counts, { [key]: (counts[key] ?? 0) + 1 });
  for (const endAt = Date.now() + MAX_LOAD_MS; load.isRunning && Date.now() < endAt; ) {
    const { status, body, code } = await attempt(
      Math.random() < databaseShare ? url : new URL("/static", url),
      agent,
    );
    tally.requests++;
    if (status) add(tally[kind], body);
    if (status !== 200) add(tally.failures, `${kind} ${status ?? code}`);
    await sleep(Math.random() * maxPauseMs);
  }
  agent.destroy();
}

const questions = {
  get,
  /** A balancer with 30 warm connections to one pod, which takes them in turn for `lateMs`. Its outcome is the failures. */
  async pool({ origin, lateMs }) {
    const agents = Array.from({ length: 30 }, () => new http.Agent({ keepAlive: true, maxSockets: 1 }));
    await Promise.all(agents.map((agent) => get(`${origin}/pooled`, agent)));
    outcome = (async () => {
      const replies = [];
      for (let count = 0; count < 50; count++)
        replies.push(
          await sleep(lateMs / 50, agents[count % 30]).then((agent) => [attempt(`${origin}/pooled`, agent)]),
        );
      const failures = (await Promise.all(replies.flat())).filter(({ status }) => status !== 200);
      for (const agent of agents) agent.destroy();
      return failures.length;
    })();
  },
  /** Reads 2 MB at 150 KB a second. Its outcome is how many bytes it got. */
  async readSlowly({ origin }) {
    const request = http
      .get(`${origin}/large`, { agent: false, signal: AbortSignal.timeout(40_000) })
      .on("error", () => {});
    const [response] = await once(request, "response");
    outcome = (async () => {
      let bytes = 0;
      const read = async () => {
        for await (const chunk of response) bytes += await sleep(chunk.length / 150, chunk.length);
      };
      await read().catch(() => {});
      return bytes;
    })();
  },
  outcome: () => outcome,
  /** Resolves to its address. It tries each request once, as it does by default. */
  startTraefik(namespace) {
    const address = `127.0.0.1:${8000 + Number(/\d+/.exec(namespace))}`;
    const flags = [
      `--entrypoints.web.address=${address}`,
      `--providers.kubernetesingress.namespaces=${namespace}`,
      "--global.checknewversion=false",
      "--global.sendanonymoususage=false",
    ];
    const traefik = spawn("traefik", flags, { stdio: "ignore" });
    process.on("exit", () => traefik.kill());
    return address;
  },
  /** With `isMixed`, a third of the callers never need the database, and a third for half their requests. */
  start(shape) {
    load = { isRunning: true };
    load.ended = Promise.all(
      Array.from({ length: shape.callers }, (_, i) =>
        call(i % 2 ? "kept" : "fresh", shape, shape.isMixed ? (i % 3) / 2 : 1),
      ),
    );
  },
  take() {
    const taken = tally;
    tally = newTally();
    return taken;
  },
  async stop() {
    load.isRunning = false;
    await load.ended;
    return questions.take();
  },
};

createInterface(process.stdin)
  .on("line", (line) => {
    const { id, name, argument } = JSON.parse(line);
    void Promise.resolve(questions[name](argument))
      .then(
        (answer) => ({ answer }),
        ({ message }) => ({ error: message }),
      )
      .then((reply) => console.log(JSON.stringify({ id, ...reply })));
  })
  .on("close", () => process.exit());
