// Bundles each entry point into dist/, as ESM and as CommonJS. One file loads several times faster than fifty.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build, buildSync } from "esbuild";

const FOLDERS = ["checks", "eureka", "grpc", "prober", "prometheus", "watchdog"];
const entryPoints = ["index", ...FOLDERS.map((folder) => `${folder}/index`)].map((name) => `lib/${name}.ts`);

// Not minified: users read our frames in their stacks.
const common = {
  bundle: true,
  platform: "node",
  target: "node20.19",
  packages: "external",
  logLevel: "warning",
};

// For a further copy of code that the package already holds in readable form.
const compact = { ...common, minify: true, keepNames: true, lineLimit: 160 };

rmSync("dist", { recursive: true, force: true });

const [worker] = buildSync({
  ...compact,
  entryPoints: ["lib/watchdog/worker/main.ts"],
  format: "cjs",
  write: false,
}).outputFiles;
writeFileSync(
  "lib/watchdog/worker-source.generated.ts",
  `// Made by lib/build.js from worker/main.ts.\nexport const WORKER_SOURCE: string = ${JSON.stringify(worker.text)};\n`,
);

const besideMainBundle = {
  name: "beside-main-bundle",
  setup: ({ onResolve }) =>
    onResolve({ filter: /\/(index|preload)\.js$/ }, ({ path }) => ({
      path: path.replace("../", "./"),
      external: true,
    })),
};

const formats = {
  esm: { define: { OWN_FILE: "import.meta.filename" } },
  cjs: {
    define: { OWN_FILE: "__filename" },
    // esbuild exports through getters, which `jest.spyOn` cannot replace.
    footer: {
      js: 'module.exports = Object.defineProperty({ ...module.exports }, "__esModule", { value: true });',
    },
  },
};
for (const [format, settings] of Object.entries(formats)) {
  const options = { ...common, ...settings, format, outbase: "lib", outdir: `dist/${format}` };
  buildSync({ ...options, entryPoints, external: ["./clients.cjs"] });
  cpSync("lib/prometheus/clients.cjs", `dist/${format}/prometheus/clients.cjs`);
  // The preloads use the main bundle, so that their handlers are of the same classes.
  const preloads = ["register", "drain", "preload"].map((name) => `lib/preload/${name}.ts`);
  await build({ ...options, entryPoints: preloads, outbase: "lib/preload", plugins: [besideMainBundle] });
}
writeFileSync(
  "dist/cjs/package.json",
  JSON.stringify({ type: "commonjs", sideEffects: ["./register.js", "./drain.js"] }),
);

// A fleet's two files go into a ConfigMap, and need no other.
buildSync({
  ...compact,
  entryPoints: ["lib/preload/fleet.ts"],
  format: "cjs",
  outfile: "dist/fleet/drain.cjs",
});
cpSync("lib/preload/guard.cjs", "dist/fleet/guard.cjs");

buildSync({
  ...common,
  entryPoints: { cli: "lib/cli/main.ts", "rehearse/index": "lib/cli/rehearse/index.ts" },
  external: ["./rehearse/index.js"],
  format: "esm",
  outdir: "dist/esm",
});

// esbuild keeps a stray few of our comments. They are a twentieth of the package, and the declarations have those for users.
const COMMENT = /^ +\/\/[^\n]*\n|^ *\/\*\*.*?\*\/\n/gms;
for (const file of readdirSync("dist", { recursive: true, encoding: "utf8" }).filter((name) =>
  name.endsWith(".js"),
))
  writeFileSync(`dist/${file}`, readFileSync(`dist/${file}`, "utf8").replace(COMMENT, ""));
