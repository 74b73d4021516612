// Keeps only the declarations that an entry point leads to, and keeps them once, as CommonJS. The ESM entry points
// refer to those, so that TypeScript takes the classes of the two formats for the same.
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path/posix";

const EMITTED = "dist/types";
const RELATIVE_IMPORT = /(?<=from "|import\(")\.[^"]+/g;

const declarationOf = (file) => file.replace(/\.js$/, ".d.ts");
const textOf = (file) => readFileSync(join(EMITTED, file), "utf8");
const { exports } = JSON.parse(readFileSync("package.json", "utf8"));
const entries = Object.values(exports).flatMap(({ import: file }) =>
  file ? declarationOf(relative("dist/esm", file)) : [],
);

// The preloads are built to the top of each format's folder.
for (const file of ["register.d.ts", "drain.d.ts"])
  writeFileSync(join(EMITTED, file), textOf(`preload/${file}`).replaceAll('"../', '"./'));

const reachable = new Set(entries);
for (const file of reachable) {
  for (const specifier of textOf(file).match(RELATIVE_IMPORT) ?? [])
    reachable.add(declarationOf(join(dirname(file), specifier)));
  cpSync(join(EMITTED, file), join("dist/cjs", file));
}

for (const file of entries) {
  const [esm, cjs] = ["esm", "cjs"].map((format) => dirname(join("dist", format, file)));
  writeFileSync(
    join("dist/esm", file),
    textOf(file).replace(RELATIVE_IMPORT, (specifier) => relative(esm, join(cjs, specifier))),
  );
}
rmSync(EMITTED, { recursive: true });
