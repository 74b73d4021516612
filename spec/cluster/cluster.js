// A real one-node Kubernetes, in namespaces of its own, with no route out. It ends when this process does.
import { execFile, execFileSync } from "node:child_process";
import { chmodSync, chownSync, cpSync, existsSync, mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { createProject, pack } from "../support/consumer.js";
import { launch, until } from "../support/processes.js";
import { scratchFolder, withTools } from "../support/real-servers.js";

// Not in a home folder, which the cluster's user could not read.
const PROGRAMS = join(tmpdir(), "kube-healthz-kubernetes");
const ROOT_INSIDE = 200_000;

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

/** Returns the path of kubectl. */
export function installPrograms() {
  execFileSync("bash", [here("node/install.sh"), PROGRAMS], { stdio: "inherit" });
  return join(PROGRAMS, "conda/bin/kubectl");
}

/** `packages` are installed beside this one, for the pods. */
export async function startCluster(packages) {
  if (process.getuid() !== 0)
    throw new Error("the cluster needs root, to map the uids of its user namespace");
  installPrograms();
  const folder = scratchFolder();
  const [state, project] = [join(folder.path, "state"), join(folder.path, "project")];
  createProject(project, [pack(folder.path), ...packages], { "package.json": '{ "type": "module" }' });
  cpSync(here("inside"), join(project, "inside"), { recursive: true });
  mkdirSync(state);
  cpSync(here("node/node.sh"), join(state, "node.sh"));
  const busybox = join(PROGRAMS, "root/bin/busybox");
  execFileSync("python3", [here("node/image.py"), busybox, process.execPath, join(state, "images.tar")]);
  execFileSync("chmod", ["-R", "a+rX", project, state]);
  chmodSync(folder.path, 0o755);
  chownSync(state, ROOT_INSIDE, ROOT_INSIDE);

  const init = ["/usr/bin/env", "-i", "/bin/bash", join(state, "node.sh"), PROGRAMS, state];
  // Through a shell that stays, because Node closes the standard input of a child that has exited.
  const shell = ["-c", 'python3 "$@" && read -r', "bash", here("node/isolate.py"), ...init];
  const node = launch("bash", shell, { ...withTools, cwd: state });
  const stop = async () => {
    node.child.stdin.end();
    await node.exited;
    folder.remove();
  };
  try {
    const ended = node.exited.then(() => Promise.reject(new Error("it ended at once")));
    const [, pid] = await Promise.race([node.printed(/^(\d+)$/m), ended]);
    const env = [`HOME=${state}`, `KUBECONFIG=${state}/kubeconfig`, `PATH=${PROGRAMS}/conda/bin`];
    const inside = (command) => [
      "-t",
      pid,
      "-U",
      "-n",
      "-m",
      "-p",
      "-u",
      "-i",
      "env",
      "-i",
      ...env,
      ...command,
    ];
    const run = async (...command) =>
      (await promisify(execFile)("nsenter", inside(command), { maxBuffer: 2 ** 24 })).stdout;
    const kubectl = (...args) => run("kubectl", ...args);
    const isReady = () => kubectl("wait", "--for=condition=Ready", "node/lab", "--timeout=5s");
    await until(() => !existsSync(`/proc/${pid}`) || isReady(), 180_000, 1000);
    await isReady();
    const runNode = (...args) => launch("nsenter", inside([process.execPath, ...args]));
    return { project, run, kubectl, runNode, stop };
  } catch (cause) {
    await stop();
    throw new Error(`the cluster did not start:\n${node.output.slice(-2000)}`, { cause });
  }
}
