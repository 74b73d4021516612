// What the real Kustomize makes of examples/fleet.
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parseAllDocuments, stringify } from "yaml";
import { runIn } from "../support/consumer.js";
import { recipe } from "../support/docs.js";
import { fromRoot } from "../support/index.js";
import { scratchFolder } from "../support/real-servers.js";
import { installPrograms } from "./cluster.js";

const kubectl = installPrograms();
// Kustomize leaves the space, also with nothing behind it.
const OURS = "--require=/kube-healthz/guard.cjs ";
const MOUNT = { name: "kube-healthz", mountPath: "/kube-healthz" };
const VOLUME = { name: "kube-healthz", configMap: { name: "kube-healthz" } };

const workload = (kind, name, container = {}, labels = { "kube-healthz": "drain" }) => ({
  apiVersion: kind === "Job" ? "batch/v1" : "apps/v1",
  kind,
  metadata: { name, labels },
  spec: { template: { spec: { containers: [{ name: "main", ...container }, { name: "sidecar" }] } } },
});

/** Each workload has a kustomization of its own, and all are built together. */
function build(...workloads) {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  for (const each of workloads) {
    const inFolder = (file) => join(folder.path, each.metadata.name, file);
    cpSync(fromRoot("examples/fleet"), inFolder("fleet"), { recursive: true });
    // Kustomize's patterns see a name's quotes, so both spellings are tried.
    writeFileSync(
      inFolder("workloads.yaml"),
      (each.kind === "StatefulSet" ? JSON.stringify : stringify)(each),
    );
    writeFileSync(inFolder("kustomization.yaml"), recipe("docs/fleet.md", "Add the component", "yaml"));
  }
  const resources = workloads.map(({ metadata }) => metadata.name);
  writeFileSync(join(folder.path, "kustomization.yaml"), JSON.stringify({ resources }));
  return parseAllDocuments(runIn(folder.path, kubectl, "kustomize")).map((document) => document.toJS());
}

const variables = (pairs) => Object.entries(pairs).map(([name, value]) => ({ name, value }));

test.each([
  ["Deployment", undefined, { NODE_OPTIONS: OURS }],
  ["Deployment", { NODE_OPTIONS: "--title=a" }, { NODE_OPTIONS: `${OURS}--title=a` }],
  ["StatefulSet", { NODE_OPTIONS: "--title=a" }, { NODE_OPTIONS: `${OURS}--title=a` }],
  [
    "DaemonSet",
    { MY_NODE_OPTIONS: "a", NODE_OPTIONS_2: "b" },
    { MY_NODE_OPTIONS: "a", NODE_OPTIONS_2: "b", NODE_OPTIONS: OURS },
  ],
])("a %s with the variables %j gets %j", (kind, before, after) => {
  const built = build(workload(kind, "orders", before && { env: variables(before) }));
  expect(built).toMatchObject([{ kind }]);
  expect(built[0].spec.template.spec).toEqual({
    containers: [{ name: "main", env: variables(after), volumeMounts: [MOUNT] }, { name: "sidecar" }],
    volumes: [VOLUME],
  });
});

test("several services build together, and a Job or a workload with no label is unchanged", () => {
  const untouched = [workload("Deployment", "reports", {}, { team: "a" }), workload("Job", "migrate")];
  const built = build(workload("Deployment", "ledger"), workload("Deployment", "orders"), ...untouched);
  const patched = built.filter((each) => JSON.stringify(each).includes(OURS));
  expect(patched.map(({ metadata }) => metadata.name)).toEqual(["ledger", "orders"]);
  expect(built.filter((each) => !patched.includes(each))).toEqual(untouched);
});
