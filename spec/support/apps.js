// A project with the frameworks and the older drivers, which would slow the repository's own install.
import { cpSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { afterAll, beforeAll } from "vitest";
import { pack, runIn } from "./consumer.js";
import { fromRoot } from "./index.js";
import { launch } from "./processes.js";
import { scratchFolder } from "./real-servers.js";

export const NO_TELEMETRY = {
  NEXT_TELEMETRY_DISABLED: "1",
  CHECKPOINT_DISABLE: "1",
  npm_config_update_notifier: "false",
};

export function generatePrismaClient(apps) {
  const args = ["generate", "--schema", "schema.prisma"];
  const env = { ...NO_TELEMETRY, PRISMA_SCHEMA_ENGINE_BINARY: "/bin/true" };
  return launch(apps.path("node_modules/.bin/prisma"), args, { env, cwd: apps.path("prisma") }).exited;
}

/** Installs it, with the package's tarball and `more` packages, for the tests of one file. */
export function useApps(...more) {
  const folder = scratchFolder();
  const root = join(folder.path, "apps");
  const path = (...parts) => join(root, ...parts);
  beforeAll(() => {
    cpSync(fromRoot("spec/interop/apps"), root, {
      recursive: true,
      filter: (from) => !from.endsWith("node_modules"),
    });
    runIn(
      root,
      "npm",
      "install",
      "--ignore-scripts",
      "--no-audit",
      "--no-fund",
      "--prefer-offline",
      "--no-save",
      pack(folder.path),
      ...more,
    );
  });
  afterAll(folder.remove, 120_000);
  return {
    path,
    require: (name) => createRequire(path("package.json"))(name),
    /** Runs one of its commands, in one of its folders. */
    run(app, env, command, ...args) {
      const settings = Object.entries({ ...NO_TELEMETRY, ...env }).map((pair) => pair.join("="));
      return runIn(path(app), "env", ...settings, path("node_modules/.bin", command), ...args);
    },
  };
}
