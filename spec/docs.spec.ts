import { existsSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { codeBlocks, pages, readPage, snippetFolder } from "./support/docs.js";
import { fromRoot, node } from "./support/index.js";

// What a snippet may use without defining it.
const GIVENS = `
  declare const app: import("express").Express;
  declare const health: import("kube-healthz").Health;
  declare const logger: import("pino").Logger;
  declare const pool: import("pg").Pool;
  declare const server: import("node:http").Server;
  declare const port: number;
  declare const host: string;
  declare const key: string;
  declare const cert: string;
  declare const definition: import("@grpc/grpc-js").ServiceDefinition;
  declare const implementation: import("@grpc/grpc-js").UntypedServiceImplementation;
  declare const queue: { take(options: { signal: AbortSignal }): Promise<object | undefined> };
  declare function runJob(job: object): Promise<void>;
  declare function doWork(): Promise<string>;
  declare function migrate(): Promise<void>;
  declare class AppModule {}`;

test("every TypeScript snippet type-checks against the built package", { timeout: 120_000 }, async () => {
  const folder = snippetFolder();
  const snippets = pages.flatMap((page) => {
    const blocks = codeBlocks(page, "ts").map(({ code }) => code);
    // The README's are one program.
    const programs = page === "README.md" ? [blocks.join("")] : blocks;
    return programs.map((code, index) => [`${page.replace(/\W/g, "-")}-${index}.mts`, code]);
  });
  const compilerOptions = {
    strict: true,
    noEmit: true,
    skipLibCheck: true,
    module: "nodenext",
    types: ["node"],
  };
  for (const [name, text] of [
    ...snippets,
    ["givens.d.ts", GIVENS],
    ["tsconfig.json", JSON.stringify({ compilerOptions })],
  ]) {
    writeFileSync(join(folder, name), text);
  }
  const tsc = node(["node_modules/typescript/bin/tsc", "--project", folder]);
  expect([await tsc.exited, tsc.output]).toEqual([0, ""]);
  expect(snippets.length).toBeGreaterThan(pages.length);
});

const slug = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .trim()
    .replaceAll(" ", "-");

function leadsSomewhere(page, path, anchor) {
  const target = path ? join(dirname(page), path) : page;
  if (!existsSync(fromRoot(target))) return false;
  if (!anchor) return true;
  const headings = readPage(target).match(/^#+ .*/gm);
  return headings.map(slug).includes(anchor);
}

test.each([...pages, "CHANGELOG.md"])("the links of %s lead somewhere", (page) => {
  const links = Array.from(readPage(page).matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g));
  const broken = links.filter(([, path, anchor]) => !leadsSomewhere(page, path, anchor));
  expect(broken.map(([link]) => link)).toEqual([]);
});

test("each message that the troubleshooting page quotes is one that the library writes", () => {
  const source = ["index", "watchdog/index"].map((entry) => readPage(`dist/esm/${entry}.js`)).join();
  const tables = readPage("docs/troubleshooting.md").split("## Eureka")[0];
  const firstCells = tables.match(/^\| `[^|]*/gm).join();
  const messages = firstCells.match(/(?<=[ ,]`)[^`]+/g);
  // A name in quotes stands for any check's.
  const isWritten = (message) => new RegExp(message.replace(/"\w+"/, "\\S+")).test(source);
  expect([messages.length > 15, messages.filter((message) => !isWritten(message))]).toEqual([true, []]);
});
