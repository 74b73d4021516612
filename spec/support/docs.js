import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { transformSync } from "esbuild";
import { onTestFinished } from "vitest";
import { fromRoot } from "./index.js";

export const pages = ["README.md", ...readdirSync(fromRoot("docs")).map((file) => `docs/${file}`)];

export const readPage = (page) => readFileSync(fromRoot(page), "utf8");

/** A page's fenced blocks in one language, each with the heading above it. */
export function codeBlocks(page, language) {
  const markdown = readPage(page);
  const blocks = [];
  let heading = "";
  for (const [, title, fence, code] of markdown.matchAll(/^#+ ([^\n]*)$|^```(\w*)\n(.*?)^```$/gms)) {
    heading = title ?? heading;
    if (fence === language) blocks.push({ heading, code });
  }
  return blocks;
}

/** The first block under a heading. */
export function recipe(page, heading, language = "ts") {
  const block = codeBlocks(page, language).find((each) => each.heading === heading);
  if (!block) throw new Error(`${page} has no ${language} block under "${heading}"`);
  return block.code;
}

/** A folder that lasts until the test ends. It is inside the package, so its files can import that by name. */
export function snippetFolder() {
  const folder = mkdtempSync(fromRoot("spec/.snippets-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Writes TypeScript out as a program that Node can run, and returns its path. */
export function programFile(source) {
  const file = join(snippetFolder(), "server.js");
  writeFileSync(file, transformSync(source, { loader: "ts" }).code);
  return file;
}

const GIVENS = {
  NestJS: `import { Controller, Get, Module } from "@nestjs/common";
    class Home { hello() { return "Hello"; } }
    Get()(Home.prototype, "hello", Object.getOwnPropertyDescriptor(Home.prototype, "hello"));
    Controller()(Home);
    class AppModule {}
    Module({ controllers: [Home] })(AppModule);`,
  "Apollo Server": 'const doWork = () => "done";',
};

/** The code that a recipe of docs/servers.md takes as given. */
export const givensFor = (heading) => GIVENS[heading] ?? "";
