// Real servers on loopback. Each function resolves, once its server answers, to the running program.
import { execFileSync } from "node:child_process";
import { chownSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { launch } from "./processes.js";

const EUREKA_PROJECT = fileURLToPath(new URL("../interop/eureka-server/", import.meta.url));
const DEBIAN_POSTGRES = "/usr/lib/postgresql";

const run = (command, args, options) => execFileSync(command, args, { encoding: "utf8", ...options });

export function scratchFolder() {
  const path = mkdtempSync(join(tmpdir(), "kube-healthz-"));
  return { path, remove: () => rmSync(path, { recursive: true, force: true }) };
}

async function started(program, readyPattern) {
  const ended = program.exited.then((code) =>
    Promise.reject(new Error(`ended with ${code}:\n${program.output.slice(-4000)}`)),
  );
  await Promise.race([program.printed(readyPattern, 180_000), ended]).catch((error) => {
    program.child.kill("SIGKILL");
    throw error;
  });
  return program;
}

export function startRedis(port) {
  const args = ["--bind", "127.0.0.1", "--port", `${port}`, "--save", "", "--appendonly", "no"];
  return started(launch("redis-server", args), /Ready to accept connections/);
}

/** Makes a database cluster in `folder`, and returns a function that starts its server. */
export function initPostgres(folder) {
  const [version] = readdirSync(DEBIAN_POSTGRES).sort((a, b) => b - a);
  const bin = (name) => join(DEBIAN_POSTGRES, version, "bin", name);
  // PostgreSQL refuses to run as root.
  const id = (flag) => Number(run("id", [flag, "postgres"]));
  const user = process.getuid() === 0 ? { uid: id("-u"), gid: id("-g") } : {};
  if (user.uid) chownSync(folder, user.uid, user.gid);
  const options = { ...user, cwd: folder };
  run(bin("initdb"), ["-D", folder, "-U", "app", "-A", "trust", "--no-sync", "--locale=C"], options);
  return (port) => {
    const args = ["-D", folder, "-h", "127.0.0.1", "-p", `${port}`, "-k", folder, "-F"];
    return started(launch(bin("postgres"), args, options), /ready to accept connections/);
  };
}

/** Signals a program and its children: PostgreSQL has one for each connection. */
export function signalFamily({ child }, signal) {
  if (!child.kill(signal)) return;
  const processes = run("ps", ["-A", "-o", "pid=,ppid="]).matchAll(/(\d+) +(\d+)/g);
  for (const [, pid, parent] of processes) {
    try {
      if (Number(parent) === child.pid) process.kill(Number(pid), signal);
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }
}

export function startHaproxy(folder, port, backendPorts) {
  const file = join(folder, "haproxy.cfg");
  writeFileSync(
    file,
    `global
  maxconn 400
  log stdout format raw local0 notice
defaults
  mode http
  log global
  retries 0
  timeout connect 5s
  timeout client 30s
  timeout server 30s
  timeout check 5s
listen service
  bind 127.0.0.1:${port}
  http-reuse always
  option httpchk GET /readyz
${backendPorts.map((backend, index) => `  server s${index} 127.0.0.1:${backend} check inter 100ms fall 1 rise 1`).join("\n")}
`,
  );
  return launch("haproxy", ["-db", "-f", file], { env: { PATH: `${process.env.PATH}:/usr/sbin` } });
}

export function buildEureka() {
  run("mvn", ["--quiet", "--batch-mode", "package"], { cwd: EUREKA_PROJECT, stdio: "inherit" });
}

/** `zone` is the cluster's URLs. Without it, the node stands alone. */
export function startEureka(url, zone) {
  const { hostname, port } = new URL(url);
  const properties = {
    "server.address": hostname,
    "server.port": port,
    "eureka.instance.hostname": hostname,
    "eureka.instance.ip-address": hostname,
    "eureka.client.register-with-eureka": zone !== undefined,
    "eureka.client.fetch-registry": zone !== undefined,
    "eureka.client.service-url.defaultZone": zone ?? url,
  };
  const jvm = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-jar", "target/eureka-server.jar"];
  const args = Object.entries(properties).map(([key, value]) => `--${key}=${value}`);
  return started(launch("java", [...jvm, ...args], { cwd: EUREKA_PROJECT }), /Started Registry in/);
}
