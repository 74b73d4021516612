import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const fromRoot = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));

// Node reads it at start-up, so it is set here for the workers to inherit.
process.env.NODE_EXTRA_CA_CERTS = fromRoot("spec/fixtures/loopback-cert.pem");
delete process.env.KUBERNETES_SERVICE_HOST;

/** These start child processes, or wait for real time to pass. `npm run test:quick` leaves them out. */
const MOSTLY_WAITING = [
  "spec/{cli,outbound,watchdog}/*.spec.ts",
  "spec/{docs,environment,examples,recipes}.spec.ts",
  "spec/checks/{consumers,memory}.spec.ts",
  "spec/preload/{children,drain,stop}.spec.ts",
  "spec/shutdown/{adopt,delay,listeners,no-worse,other-code,random-stops,recipes,rollout,shedding,signals,streams,termination-log,websockets}.spec.ts",
];

// Most of the time goes to waiting, so two cores bear three workers.
const unit = { testTimeout: 30_000, maxWorkers: 3 };
const slow = { testTimeout: 240_000, hookTimeout: 600_000, fileParallelism: false };

export default defineConfig({
  root: fromRoot(""),
  // Tests import the package by its name and get the source. Child processes get the build.
  resolve: { alias: [{ find: /^kube-healthz(\/\w+)?$/, replacement: fromRoot("lib$1/index.ts") }] },
  test: {
    coverage: {
      include: ["lib/**"],
      exclude: ["lib/cli/**", "lib/build*.js"],
      reporter: ["text"],
      skipFull: true,
    },
    restoreMocks: true,
    unstubEnvs: true,
    projects: [
      {
        extends: true,
        test: {
          name: "quick",
          include: ["spec/**/*.spec.ts"],
          exclude: ["spec/{cluster,interop,package}/**", ...MOSTLY_WAITING],
          ...unit,
        },
      },
      { extends: true, test: { name: "slow", include: MOSTLY_WAITING, ...unit } },
      { extends: true, test: { name: "interop", include: ["spec/interop/*.spec.ts"], ...slow } },
      {
        extends: true,
        test: {
          name: "cluster",
          include: ["spec/cluster/*.spec.ts"],
          ...slow,
          testTimeout: 420_000,
          maxConcurrency: 4,
        },
      },
      { extends: true, test: { name: "package", include: ["spec/package/*.spec.ts"], ...slow } },
    ],
  },
});
