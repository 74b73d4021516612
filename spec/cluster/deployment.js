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
 * what the manual prints. With `lacksPackage`, the pod has no `node_modules`. With `beside`, it shares the
 * namespace of that workload, and so needs a `name`.
 */
export async function deploy(cluster, setup) {
  const { service = "ours", options, lines, podLines, lacksPackage, replicas = 3 } = setup;
  const { beside, name = "orders", kind = "Deployment" } = setup;
  const namespace = beside?.namespace ?? `row-${++serial}`;
  const folder = join(cluster.project, `${namespace}-${name}`);
  mkdirSync(folder, { mode: 0o755 });
  const write = (file, text) => writeFileSync(join(folder, file), text, { mode: 0o644 });
  const [module, start] = service.includes(".") ? service.split(".") : ["services", service];
  write(
    "server.js",
    `import("./inside/${module}.js").then(({ ${start} }) => ${start}(${JSON.stringify(options) ?? ""}));`,
  );
  write("package.json", '{ "type": "module" }');

  const items = parseAllDocuments(printed("kubernetes", "A Deployment").replaceAll("orders", name)).map(
    (document) => document.toJS(),
  );
  if (kind === "StatefulSet") {
    items[0].kind = kind;
    Object.assign(items[0].spec, { serviceName: name, strategy: undefined });
  }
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
  if (!beside) await cluster.kubectl("create", "namespace", namespace);
  const deployment = new Deployment(cluster, namespace, items);
  await deployment.kubectl("apply", "--filename", join(folder, "manifests.json"));
  await deployment.settled();
  return deployment;
}

/** Takes the steps of docs/fleet.md, as printed, for workloads of one namespace. Only the `labelled` get the label. */
export async function addFleetComponent(cluster, labelled, others) {
  const [first] = labelled;
  await first.runRecipe("fleet", "Make the ConfigMap");

  const { labels } = containerLines("fleet", "Label the workloads").metadata;
  for (const { manifests } of labelled) manifests[0].metadata.labels = labels;
  const folder = join(cluster.project, `${first.namespace}-kustomize`);
  cpSync(new URL("../../examples/fleet", import.meta.url), join(folder, "fleet"), { recursive: true });
  const items = [...labelled, ...others].flatMap(({ manifests }) => manifests);
  writeFileSync(join(folder, "workloads.yaml"), items.map((item) => JSON.stringify(item)).join("\n---\n"));
  writeFileSync(join(folder, "kustomization.yaml"), printed("fleet", "Add the component"));
  execFileSync("chmod", ["-R", "a+rX", folder]);

  // Each comes back with a new address. After a rollout that lost connections, the node may still track some of them
  // to pods that are gone, and a later caller that drew the same port would be sent there.
  for (const { name } of labelled) await first.kubectl("delete", `service/${name}`);
  await first.kubectl("apply", "--kustomize", folder);
  await Promise.all(labelled.map((workload) => workload.rolledOut()));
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
  #cluster;
  #callers;
  #questions = 0;
  #ingress;

  constructor(cluster, namespace, manifests) {
    this.#cluster = cluster;
    this.#callers = cluster.runNode(join(cluster.project, "inside/callers.js"));
    this.namespace = namespace;
    this.manifests = manifests;
    this.name = manifests[0].metadata.name;
    this.resource = `${manifests[0].kind}/${this.name}`;
  }

  kubectl(...args) {
    return this.#cluster.kubectl("--namespace", this.namespace, ...args);
  }

  /** Runs a command of the manual in the project's folder, with this namespace as the current one. */
  runRecipe(page, heading) {
    const inNamespace = `kubectl() { command kubectl --namespace ${this.namespace} "$@"; }`;
    const script = [inNamespace, `cd ${this.#cluster.project}`, recipe(`docs/${page}.md`, heading, "sh")];
    return this.#cluster.run("/bin/bash", "-e", "-o", "pipefail", "-c", script.join("\n"));
  }

  async pods() {
    const list = await this.kubectl("get", "pods", `--selector=app=${this.name}`, "--output=json");
    return JSON.parse(list).items.map(describePod);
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
  settled(count = this.manifests[0].spec.replicas) {
    return this.until((pods) => pods.length === count && pods.every(({ isReady }) => isReady));
  }

  async rolledOut() {
    await this.kubectl("rollout", "status", this.resource, "--timeout=180s");
    await this.settled();
  }

  /** From now on, the callers of `call` go through Traefik, which finds the pods by an Ingress. */
  async putBehindIngress() {
    await this.kubectl("create", "ingress", this.name, `--rule=/*=${this.name}:80`);
    this.#ingress = await this.#ask("startTraefik", this.namespace);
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
    const address =
      this.#ingress ??
      (await this.kubectl("get", `service/${this.name}`, "--output=jsonpath={.spec.clusterIP}"));
    const url = `http://${address}${path}`;
    // kube-proxy hears of a pod a moment after it is ready. Kept callers that came sooner would never meet it.
    const [pods, seen] = [await this.pods(), new Set()];
    await until(async () => {
      seen.add((await this.#ask("get", url)).body);
      return pods.every(({ name }) => seen.has(name));
    }, 60_000);
    await this.#ask("start", { url, ...shape });
    return { take: () => this.#ask("take"), stop: () => this.#ask("stop") };
  }

  async remove() {
    this.#callers.child.stdin.end();
    await this.#callers.exited;
    await this.kubectl(
      "delete",
      "deployments,statefulsets,pods",
      "--all",
      "--wait=false",
      "--grace-period=1",
    );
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
