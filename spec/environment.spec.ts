import { createHealth } from "kube-healthz";
import { EurekaClient } from "kube-healthz/eureka";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { fakeEureka } from "./support/fake-eureka.js";
import { fakeTime, recordLogs, sleep, statusOf } from "./support/index.js";
import { IN_A_POD, PRELOAD } from "./support/preload.js";
import { useServices } from "./support/services.js";
import { install } from "./support/shutdown.js";

function setEnvironment(variables) {
  for (const [name, value] of Object.entries(variables))
    vi.stubEnv(/^[A-Z]+(_PATH)?$/.test(name) ? `KUBE_HEALTHZ_${name}` : name, value);
}

/** What the first line of a stop says. */
function timesOf({ shutdown, uninstall, lines }) {
  fakeTime();
  void shutdown();
  onTestFinished(uninstall);
  const { drainDelayMs, maxDrainDelayMs, timeoutMs, delayFrom, timeoutFrom } = lines[0];
  return `${drainDelayMs} to ${maxDrainDelayMs} from ${delayFrom}, ${timeoutMs} from ${timeoutFrom}`.replaceAll(
    "KUBE_HEALTHZ_",
    "",
  );
}

describe("the times of a stop", () => {
  const CLOUD_RUN = { K_SERVICE: "orders" };

  test.each([
    [{}, {}, "0 to 0 from default, 25000 from default"],
    [IN_A_POD, {}, "5000 to 15000 from Kubernetes, 25000 from default"],
    [{ GRACE: "120" }, {}, "0 to 0 from default, 115000 from GRACE"],
    [{ GRACE: " 2 M " }, {}, "0 to 0 from default, 115000 from GRACE"],
    [{ GRACE: "1m30s" }, {}, "0 to 0 from default, 85000 from GRACE"],
    [{ GRACE: "1h" }, {}, "0 to 0 from default, 3595000 from GRACE"],
    [{ GRACE: '"2min"', DELAY: "'45 seconds'" }, {}, "45000 to 69000 from DELAY, 115000 from GRACE"],
    [{ GRACE: "30000ms", DELAY: '""' }, {}, "0 to 0 from default, 25000 from GRACE"],
    [{ GRACE: "4000" }, {}, "0 to 0 from default, 3995000 from GRACE"],
    [{ DELAY: "Off", ...IN_A_POD }, {}, "0 to 0 from DELAY, 25000 from default"],
    [
      {},
      { drainDelayMs: "1.5", timeoutMs: " 900 ", signals: "sigusr2" },
      "1.5 to 1.5 from options, 900 from options",
    ],
    [{ GRACE: "6s", ...IN_A_POD }, {}, "2500 to 3000 from Kubernetes, 5000 from GRACE"],
    [{ GRACE: "", DELAY: " " }, {}, "0 to 0 from default, 25000 from default"],
    [{ DELAY: "1.5" }, {}, "1500 to 15000 from DELAY, 25000 from default"],
    [{ DELAY: "500ms", GRACE: "60" }, {}, "500 to 33000 from DELAY, 55000 from GRACE"],
    [{ DELAY: "20" }, {}, "20000 to 20000 from DELAY, 25000 from default"],
    [{ DELAY: "0", ...IN_A_POD }, {}, "0 to 0 from DELAY, 25000 from default"],
    [
      { DELAY: "99", GRACE: "60" },
      { drainDelayMs: 1, timeoutMs: 900 },
      "1 to 1 from options, 900 from options",
    ],
    [{ GRACE: "6" }, { drainDelayMs: 9000 }, "9000 to 9000 from options, 25000 from default"],
    [CLOUD_RUN, {}, "0 to 0 from Cloud Run, 8333 from Cloud Run"],
    [{ CLOUD_RUN_WORKER_POOL: "mail" }, {}, "0 to 0 from Cloud Run, 8333 from Cloud Run"],
    [CLOUD_RUN, { drainDelayMs: 9000 }, "9000 to 9000 from options, 25000 from default"],
    [{ ...CLOUD_RUN, ...IN_A_POD }, {}, "0 to 0 from Knative, 25000 from default"],
  ])("with %j and options %j: %s", (variables, options, expected) => {
    setEnvironment(variables);
    expect(timesOf(install([], { timeoutMs: undefined, ...options }))).toBe(expected);
  });

  test.each([
    [false, "5000 to 15000 from Eureka, 25000 from default"],
    [true, "0 to 0 from default, 25000 from default"],
  ])("with a Eureka client that has stopped: %s, they are %s", async (hasStopped, expected) => {
    const installed = install([], { timeoutMs: undefined });
    const { url } = await fakeEureka();
    const client = new EurekaClient({
      serviceUrls: url,
      instance: { app: "orders", port: 3000 },
      health: installed.health,
      logger: false,
    });
    await client.start();
    if (hasStopped) await client.stop();
    expect(timesOf(installed)).toBe(expected);
  });

  test("a delay that does not fit throws, and names both variables", () => {
    setEnvironment({ DELAY: "30" });
    expect(() => install([], { timeoutMs: undefined })).toThrow(
      /KUBE_HEALTHZ_DELAY .* raise KUBE_HEALTHZ_GRACE/,
    );
  });
});

describe("paths", () => {
  test.each([
    [{ READINESS_PATH: " /health , ready/ ," }, {}, ["/healthz", "/livez"], ["/health", "/ready"]],
    [{ READINESS_PATH: '"/a"', LIVENESS_PATH: `'/b', "/c"` }, {}, ["/b", "/c"], ["/a"]],
    [{ READINESS_PATH: "/healthz" }, {}, ["/livez"], ["/healthz"]],
    [{}, { liveness: "/readyz" }, ["/readyz"], []],
    [{ LIVENESS_PATH: "/a", READINESS_PATH: "/b" }, { readiness: "/c" }, ["/a"], ["/c"]],
  ])("with %j and options %j", (variables, paths, liveness, readiness) => {
    setEnvironment(variables);
    expect(createHealth({ paths }).paths).toMatchObject({ liveness, readiness, startup: ["/startupz"] });
  });

  test.each(["/health,/ready", "/health/*", "http://localhost/health"])(
    "%s is refused in code",
    (readiness) => {
      expect(() => createHealth({ paths: { readiness } })).toThrow(/readiness must be one path/);
    },
  );
});

test.each([
  [{ GRACE: "soon" }, /KUBE_HEALTHZ_GRACE must be a time such as 30, 30s or 2m; got "soon"/],
  [{ GRACE: "30000" }, /KUBE_HEALTHZ_GRACE is in seconds .* 30000ms.* 30000s/],
  [{ DELAY: "5000" }, /KUBE_HEALTHZ_DELAY is in seconds .* 5000ms/],
  ...["1m30", "5 days", "1.2.3s", "s", "."].map((GRACE) => [{ GRACE }, /KUBE_HEALTHZ_GRACE must be a time/]),
  [{ GRACE: "0" }, /KUBE_HEALTHZ_GRACE must be/],
  [{ DELAY: "-1" }, /KUBE_HEALTHZ_DELAY must be a time such as 5/],
  [{ STARTUP_PATH: "http://pod/up" }, /KUBE_HEALTHZ_STARTUP_PATH must be one path such as/],
  [{ STARTUP_PATH: "/" }, /KUBE_HEALTHZ_STARTUP_PATH must not be/],
  [
    { LIVENESS_PATH: "/h", READINESS_PATH: "/h" },
    /both KUBE_HEALTHZ_READINESS_PATH and KUBE_HEALTHZ_LIVENESS_PATH/,
  ],
])("%j throws at start-up", (variables, message) => {
  setEnvironment(variables);
  expect(() => createHealth()).toThrow(message);
});

test("an unknown name is warned of once, unless Kubernetes makes it for a Service", () => {
  setEnvironment({
    GRAZE: "9",
    KUBE_HEALTHZ_SERVICE_HOST: "a",
    KUBE_HEALTHZ_PORT: "a",
    KUBE_HEALTHZ_PORT_80_TCP: "a",
  });
  const { logger, lines } = recordLogs();
  for (const _each of [1, 2]) createHealth({ logger });
  expect(lines).toMatchObject([{ level: "warn", variable: "KUBE_HEALTHZ_GRAZE" }]);
});

describe.concurrent("under the preload", () => {
  const start = useServices({ flags: PRELOAD });

  test("a path can be given, and a delay that does not fit is shortened", async () => {
    const env = {
      KUBE_HEALTHZ_READINESS_PATH: "/health",
      KUBE_HEALTHZ_DELAY: "30",
      KUBE_HEALTHZ_GRACE: "1200ms",
    };
    const service = await start("listen();", { env });
    expect([await statusOf(service.port, "/health"), await statusOf(service.port, "/readyz")]).toEqual([
      200, 404,
    ]);
    expect([await service.stop("SIGTERM"), service.warnings(), service.logs().at(-2).drainDelayMs]).toEqual([
      143,
      [expect.stringMatching(/^KUBE_HEALTHZ_DELAY does not fit/)],
      600,
    ]);
  });

  test("KUBE_HEALTHZ=off does nothing, and reads no other variable", async () => {
    const service = await start("listen();", {
      env: { KUBE_HEALTHZ: ' "Off" ', KUBE_HEALTHZ_GRACE: "soon" },
    });
    expect([await statusOf(service.port, "/readyz"), await service.stop("SIGTERM"), service.logs()]).toEqual([
      404,
      "SIGTERM",
      [],
    ]);
  });

  test.each([
    ["in a pod", IN_A_POD, "", 1],
    ["elsewhere", {}, "", 0],
    // It only says that it has the pod's address. No test listens beyond loopback.
    [
      "beside a public server",
      IN_A_POD,
      'listen(Object.assign(http.createServer(), { address: () => ({ address: "0.0.0.0" }) }));',
      0,
    ],
  ])("servers on loopback %s", async (_name, env, code, warnings) => {
    const service = await start(`listen(); listen(); ${code}`, { env });
    await sleep(4500);
    expect(service.warnings().filter((message) => message.includes("only on loopback"))).toHaveLength(
      warnings,
    );
  });
});
