// Real servers on loopback. Each function resolves, once its server answers, to the running program.
import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import net from "node:net";
import { homedir, tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { launch } from "./processes.js";

const DEBIAN_POSTGRES = "/usr/lib/postgresql";

/** Where `.ci/run` puts what Debian does not have. */
export const CACHE = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "kube-healthz");
const CONDA_TOOLS = join(CACHE, "tools/bin");

/** Finds the programs that `.ci/run` installs, as well as those on the PATH. */
export const withTools = { env: { PATH: `${process.env.PATH}:/usr/sbin:${CONDA_TOOLS}` } };

const run = (command, args, options) => execFileSync(command, args, { encoding: "utf8", ...options });

export function scratchFolder() {
  const path = mkdtempSync(join(tmpdir(), "kube-healthz-"));
  return { path, remove: () => rmSync(path, { recursive: true, force: true }) };
}

export async function started(program, readyPattern) {
  const ended = program.exited.then((code) =>
    Promise.reject(new Error(`ended with ${code}:\n${program.output.slice(-4000)}`)),
  );
  await Promise.race([program.printed(readyPattern, 180_000), ended]).catch((error) => {
    program.child.kill("SIGKILL");
    throw error;
  });
  return program;
}

export function startRedis(port, ...more) {
  const args = ["--bind", "127.0.0.1", "--port", `${port}`, "--save", "", "--appendonly", "no"];
  return started(launch("redis-server", [...args, ...more]), /Ready to accept connections/);
}

/** A Redis that keeps its data over a restart. */
export const initRedis = (folder) => (port) =>
  startRedis(port, "--dir", folder, "--appendonly", "yes", "--enable-debug-command", "yes");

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

export function initMariaDb(folder) {
  const common = ["--no-defaults", `--datadir=${folder}`, `--user=${userInfo().username}`];
  run("mariadb-install-db", [...common, "--skip-test-db"], { stdio: "pipe" });
  return (port) => {
    const args = [
      `--port=${port}`,
      "--bind-address=127.0.0.1",
      `--socket=${folder}/socket`,
      "--skip-grant-tables",
    ];
    return started(launch("mariadbd", [...common, ...args], withTools), /ready for connections/);
  };
}

export function initMongo(folder) {
  return (port, ...more) => {
    const args = ["--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", `${port}`, "--nounixsocket"];
    return started(launch("mongod", [...args, ...more], withTools), /Waiting for connections/);
  };
}

/** Passes connections on until `silence`. Those that are open then, or opened before `recover`, never speak again. */
export function failover(port) {
  const cutters = new Set();
  const state = { isSilent: false, sockets: new Set() };
  const server = net.createServer((client) => {
    state.sockets.add(client.on("error", () => {}).on("close", () => state.sockets.delete(client)));
    if (state.isSilent) return void client.resume();
    const backend = net.connect(port, "127.0.0.1").on("error", () => {});
    const hangUp = () => client.destroy();
    client.pipe(backend).on("close", hangUp).pipe(client);
    client.on("close", () => backend.destroy());
    cutters.add(() => {
      backend.unpipe().off("close", hangUp).destroy();
      client.unpipe().resume();
    });
  });
  const silence = () => {
    state.isSilent = true;
    for (const cut of cutters) cut();
    cutters.clear();
  };
  return Object.assign(state, { server, silence, recover: () => Object.assign(state, { isSilent: false }) });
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

/** `backend` is a section of that name, called "orders". HAProxy tries each request once. */
export function startHaproxy(folder, port, backend) {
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
  http-reuse always
frontend front
  bind 127.0.0.1:${port}
  default_backend orders
${backend}`,
  );
  return launch("haproxy", ["-db", "-f", file], withTools);
}

/** `upstream` is a block of that name, called "orders". `reload` takes another. */
export function startNginx(folder, port, upstream) {
  const file = join(folder, "nginx.conf");
  const scratchPaths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
  const write = (block) =>
    writeFileSync(
      file,
      `daemon off; user ${userInfo().username}; pid nginx.pid; events {}
http {
  access_log off;
  ${scratchPaths.map((name) => `${name}_temp_path ${name};`).join(" ")}
  ${block}
  server {
    listen 127.0.0.1:${port};
    location / { proxy_pass http://orders; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_next_upstream off; }
  }
}`,
    );
  write(upstream);
  const nginx = launch("nginx", ["-p", folder, "-c", file, "-e", "stderr"], withTools);
  const reload = (block) => {
    write(block);
    nginx.child.kill("SIGHUP");
  };
  return Object.assign(nginx, { reload });
}

/** In transaction mode, with `poolSize` connections to the database. */
export function startPgBouncer(port, databasePort, poolSize) {
  const folder = scratchFolder();
  const file = join(folder.path, "pgbouncer.ini");
  chmodSync(folder.path, 0o755);
  writeFileSync(
    file,
    `[databases]
postgres = host=127.0.0.1 port=${databasePort} user=app
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = ${poolSize}
max_client_conn = 500
`,
  );
  // It refuses to run as root.
  const user = process.getuid() === 0 ? ["--user=postgres"] : [];
  return started(launch("pgbouncer", [...user, file], withTools), /process up/).finally(folder.remove);
}
