// Empty projects that install the package as a user would.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const REPOSITORY = fileURLToPath(new URL("../../", import.meta.url));

// What npm sets for its own scripts would point a nested npm back at this repository.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([key]) => !/^npm_(package|lifecycle|config_local_prefix)/i.test(key)),
);

/** Returns the output, or throws it. */
export function runIn(cwd, command, ...args) {
  try {
    return execFileSync(command, args, { cwd, env, encoding: "utf8", stdio: "pipe", timeout: 220_000 });
  } catch (error) {
    throw new Error(`${command} ${args.join(" ")} failed:\n${error.stdout}${error.stderr}`);
  }
}

export function pack(folder) {
  return join(folder, runIn(REPOSITORY, "npm", "pack", "--silent", "--pack-destination", folder).trim());
}

export function createProject(path, packages, files = {}) {
  mkdirSync(path);
  for (const [name, text] of Object.entries({ "package.json": "{}", ...files }))
    writeFileSync(join(path, name), text);
  runIn(path, "npm", "install", "--no-audit", "--no-fund", "--prefer-offline", ...packages);
  return (command, ...args) => runIn(path, command, ...args);
}
