// The manual's Deployment, running in a namespace of its own.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse, parseAllDocuments } from "yaml";
import { recipe } from "../support/docs.js";
import { until } from "../support/processes.js";

const PATIENCE_MS = 180_000;
const POLL_MS = 1500;
let serial = 0;

const printed = (page, heading) => recipe(`docs/${page}.md`, heading, "yaml");

export const containerLines = (...place) => parse(printed(...place));
export const WATCHDOG = ["watchdog", "Tell a busy process from a dead one"];

/**
 * `service` names a function of `inside/`, which gets `options`. `lines` go into the container, in place of
 * those with the same name, and `podLines` into the pod. Otherwise only the image and the mounts differ from
 * what the manual prints. With `lacksPackage`, the pod has no `node_modules`.
 */
export async function deploy(
  cluster,
  { service = "ours", options, lines, podLines, lacksPackage, replicas = 3 },
) {
  const namespace = `row-${++serial}`;
  const kubectl = (...args) => cluster.kubectl("--namespace", namespace, ...args);
  const folder = join(cluster.project, namespace);
  mkdirSync(folder, { mode: 0o755 });
  const write = (name, text) => writeFileSync(join(folder, name), text, { mode: 0o644 });
  const [module, name] = service.includes(".") ? service.split(".") : ["services", service];
  write(
    "server.js",
    `import("./inside/${module}.js").then(({ ${name} }) => ${name}(${JSON.stringify(options) ?? ""}));`,
  );
  write("package.json", '{ "type": "module" }');

  const items = parseAllDocuments(printed("kubernetes", "A Deployment")).map((document) => document.toJS());
  const pod = Object.assign(items[0].spec.template.spec, podLines);
  items[0].spec.replicas = replicas;
  const mounts = {
    "": folder,
    inside: join(cluster.project, "inside"),
    ...(!lacksPackage && { node_modules: join(cluster.project, "node_modules") }),
  };
  for (const path of Object.keys(mounts)) mkdirSync(join(folder, path), { recursive: true });
  pod.volumes = Object.values(mounts).map((path, index) => ({ name: `v${index}`, hostPath: { path } }));
  Object.assign(pod.containers[0], lines, {
    image: "localhost/service:lab",
    volumeMounts: Object.keys(mounts).map((path, index) => ({
      name: `v${index}`,
      mountPath: join("/app", path),
    })),
  });
  write("manifests.json", JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  await cluster.kubectl("create", "namespace", namespace);
  await kubectl("apply", "--filename", join(folder, "manifests.json"));

  const deployment = new Deployment(
    kubectl,
    cluster.runNode(join(cluster.project, "inside/callers.js")),
    folder,
    replicas,
  );
  await deployment.settled();
  return deployment;
}

function describePod({ metadata, status }) {
  const [container] = status.containerStatuses ?? [];
  return {
    name: metadata.name,
    ip: status.podIP,
    isReady: Boolean(container?.ready) && !metadata.deletionTimestamp,
    restarts: container?.restartCount ?? 0,
    lastEnd: container?.lastState.terminated,
  };
}

class Deployment {
  #callers;
  #folder;
  #replicas;
  #questions = 0;

  constructor(kubectl, callers, folder, replicas) {
    this.#folder = folder;
    this.#replicas = replicas;
    this.kubectl = kubectl;
    this.#callers = callers;
  }

  async pods() {
    return JSON.parse(await this.kubectl("get", "pods", "--output=json")).items.map(describePod);
  }

  /** Resolves to the pods, once `condition` holds for them. */
  async until(condition) {
    let pods;
    const holds = async () => {
      pods = await this.pods();
      return condition(pods) && pods;
    };
    return until(holds, PATIENCE_MS, POLL_MS).catch((cause) => {
      throw new Error(`${condition} never held for ${JSON.stringify(pods)}`, { cause });
    });
  }

  async untilPod({ name }, condition) {
    const find = (pods) => pods.find((pod) => pod.name === name);
    return find(await this.until((pods) => condition(find(pods))));
  }

  /** Until there are this many pods, all ready, and none that is on its way out. */
  settled(count = this.#replicas) {
    return this.until((pods) => pods.length === count && pods.every(({ isReady }) => isReady));
  }

  /** Applies the manual's kustomization, with the blocks under these further headings. */
  async addFleetComponent(...headings) {
    const kustomization = Object.assign(
      {},
      ...["Add the component", ...headings].map((heading) => containerLines("fleet", heading)),
    );
    Object.assign(kustomization.images[0], { newName: "localhost/fleet", newTag: "lab" });
    const inFolder = (name) => join(this.#folder, name);
    cpSync(new URL("../../examples/fleet", import.meta.url), inFolder("fleet"), { recursive: true });
    cpSync(inFolder("manifests.json"), inFolder(kustomization.resources[0]));
    writeFileSync(inFolder("kustomization.yaml"), JSON.stringify(kustomization));
    execFileSync("chmod", ["-R", "a+rX", this.#folder]);
    // It comes back with a new address. After a rollout that lost connections, the node may still track some of them
    // to pods that are gone, and a later caller that drew the same port would be sent there.
    await this.kubectl("delete", "service/orders");
    await this.kubectl("apply", "--kustomize", this.#folder);
    await this.kubectl("rollout", "status", "deployment/orders", "--timeout=180s");
    await this.settled();
  }

  /** Has a caller of `inside/callers.js` begin on one pod. `outcome` resolves to what that caller then saw. */
  async callPod(pod, caller, settings) {
    await this.#ask(caller, { origin: `http://${pod.ip}:3000`, ...settings });
    return { outcome: () => this.#ask("outcome") };
  }

  get(pod, path) {
    return this.#ask("get", `http://${pod.ip}:3000${path}`);
  }

  order(pod, name) {
    return this.get(pod, `/do/${name}`);
  }

  /** `take` and `stop` resolve to what the callers have seen since the last `take`. */
  async call(path, shape) {
    const address = await this.kubectl("get", "service/orders", "--output=jsonpath={.spec.clusterIP}");
    const url = `http://${address}${path}`;
    // kube-proxy hears of a pod a moment after it is ready. Kept callers that came sooner would never meet it.
    const [pods, seen] = [await this.pods(), new Set()];
    await until(async () => seen.add((await this.#ask("get", url)).body).size >= pods.length, 60_000);
    await this.#ask("start", { url, ...shape });
    return { take: () => this.#ask("take"), stop: () => this.#ask("stop") };
  }

  async remove() {
    this.#callers.child.stdin.end();
    await this.#callers.exited;
    await this.kubectl("delete", "deployments,pods", "--all", "--wait=false", "--grace-period=1");
  }

  async #ask(name, argument) {
    const id = ++this.#questions;
    this.#callers.child.stdin.write(`${JSON.stringify({ id, name, argument })}\n`);
    const { answer, error } = JSON.parse(
      (await this.#callers.printed(new RegExp(`^\\{"id":${id}\\b.*\\n`, "m"), 60_000))[0],
    );
    if (error) throw new Error(error);
    return answer;
  }
}
