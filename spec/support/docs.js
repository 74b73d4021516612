import { readdirSync, readFileSync } from "node:fs";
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
