import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/** A loopback port that was free a moment ago. */
export async function freePort(host = "127.0.0.1") {
  const server = net.createServer().listen(0, host);
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Polls until `condition` gives a truthy value, and returns it. */
export async function until(condition, timeoutMs = 10_000, everyMs = 20) {
  const deadline = performance.now() + timeoutMs;
  let cause;
  while (performance.now() < deadline) {
    try {
      const value = await condition();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    await sleep(everyMs);
  }
  throw new Error(`not met within ${timeoutMs} ms: ${condition}`, { cause });
}

/** Starts a program and collects its output. */
export function launch(command, args = [], { env, ...options } = {}) {
  // The tests must not change with the place where they run.
  const { KUBERNETES_SERVICE_HOST: _, ...inherited } = process.env;
  const child = spawn(command, args, { ...options, env: { ...inherited, ...env } });
  const program = {
    child,
    output: "",
    exited: once(child, "close").then(([code, signal]) => code ?? signal),
    /** The JSON lines so far. */
    logs: () => (program.output.match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line)),
    printed: (pattern, timeoutMs) =>
      until(() => program.output.match(pattern), timeoutMs).catch(() => {
        throw new Error(`${command} did not print ${pattern}, but:\n${program.output.slice(-4000)}`);
      }),
    stop(signal = "SIGKILL") {
      child.kill(signal);
      return program.exited;
    },
  };
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text) => {
      program.output += text;
    });
  }
  return program;
}

/** Forks a module that sends one message when ready and one in answer to each message. */
export async function worker(url, config, execArgv = []) {
  const child = fork(url, [JSON.stringify(config)], { execArgv: ["--expose-gc", ...execArgv] });
  const died = once(child, "exit").then(([code]) => Promise.reject(new Error(`${url} exited with ${code}`)));
  const next = async () => (await Promise.race([once(child, "message"), died]))[0];
  return {
    ...(await next()),
    ask(question = {}) {
      child.send(question);
      return next();
    },
    stop: () => child.disconnect(),
  };
}
