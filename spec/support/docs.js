import { readdirSync, readFileSync } from "node:fs";

const root = new URL("../../", import.meta.url);

export const pages = ["README.md", ...readdirSync(new URL("docs", root)).map((file) => `docs/${file}`)];

export const readPage = (page) => readFileSync(new URL(page, root), "utf8");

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
