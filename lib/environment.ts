// Every setting that comes from the environment. They give way to options in code.
import { MAX_TIMER_MS, refuse } from "./support/options.js";
import { toMilliseconds } from "./support/times.js";

const PREFIX = "KUBE_HEALTHZ_";
export const GRACE = `${PREFIX}GRACE`;
export const DELAY = `${PREFIX}DELAY`;
export const PATH_VARIABLES = {
  liveness: `${PREFIX}LIVENESS_PATH`,
  readiness: `${PREFIX}READINESS_PATH`,
  startup: `${PREFIX}STARTUP_PATH`,
};
export const VARIABLES = [GRACE, DELAY, ...Object.values(PATH_VARIABLES)];

// Kubernetes sets these for a Service that is named kube-healthz, or kube-healthz-anything.
const OF_A_SERVICE = /_SERVICE_|_PORT/;
const MIN_GRACE_MS = 200;
const OFF = /^(off|false|no|0)$/i;
// Nobody means 5000 s, which is over an hour.
const SURELY_MILLISECONDS = /^([5-9]|[1-9]\d+)000$/;

export interface Environment {
  readonly platform?: "Kubernetes" | "Knative" | "Cloud Run" | undefined;
  readonly isInPod?: boolean;
  /** The time from the signal to SIGKILL. */
  readonly graceMs?: number | undefined;
  readonly delayMs?: number | undefined;
  /** As they were typed, and so not yet known to be paths. */
  readonly paths: { readonly [Probe in keyof typeof PATH_VARIABLES]?: string[] | undefined };
  /** The variables that look like ours, and are not. */
  readonly unknownNames: readonly string[];
}

/** An env file leaves the quotes around a value in it. */
const unquote = (text: string) =>
  text
    .trim()
    .replace(/^(["'])([^"']*)\1$/, "$2")
    .trim();
const read = (name: string) => unquote(process.env[name] ?? "") || undefined;

export function isPreloadOn(): boolean {
  const text = read("KUBE_HEALTHZ") ?? "on";
  if (OFF.test(text)) return false;
  return /^(on|true|yes|1)$/i.test(text) || refuse("KUBE_HEALTHZ", "off or on", text);
}

/** Throws if a value cannot be read. */
export function readEnvironment(): Environment {
  const isUnknown = (name: string) =>
    name.startsWith(PREFIX) && !VARIABLES.includes(name) && !OF_A_SERVICE.test(name);
  return {
    platform: platform(),
    isInPod: isUnderKubernetes(),
    graceMs: readTime(GRACE, MIN_GRACE_MS, "30, 30s or 2m"),
    delayMs: OFF.test(read(DELAY) ?? "") ? 0 : readTime(DELAY, 0, "5, 500ms or off"),
    paths: {
      liveness: readList(PATH_VARIABLES.liveness),
      readiness: readList(PATH_VARIABLES.readiness),
      startup: readList(PATH_VARIABLES.startup),
    },
    unknownNames: Object.keys(process.env).filter(isUnknown),
  };
}

function platform(): Environment["platform"] {
  if (read("CLOUD_RUN_WORKER_POOL")) return "Cloud Run";
  if (read("K_SERVICE")) return isUnderKubernetes() ? "Knative" : "Cloud Run";
  return isUnderKubernetes() ? "Kubernetes" : undefined;
}

/** A bare number is seconds, as in a manifest. */
function readTime(name: string, minMs: number, examples: string): number | undefined {
  const text = read(name);
  if (text === undefined) return undefined;
  if (SURELY_MILLISECONDS.test(text))
    throw new TypeError(
      `${name} is in seconds unless it has a unit; write ${text}ms, or if you mean it, ${text}s`,
    );
  const ms = toMilliseconds(text, "s");
  return ms !== undefined && ms >= minMs && ms <= MAX_TIMER_MS
    ? ms
    : refuse(name, `a time such as ${examples}`, text);
}

function readList(name: string): string[] | undefined {
  const text = read(name);
  if (text === undefined) return undefined;
  const items = text.split(",").map(unquote).filter(Boolean);
  return items.length > 0 ? items : refuse(name, 'a path such as "/health", or several with commas', text);
}

export const isUnderKubernetes = (): boolean => Boolean(process.env.KUBERNETES_SERVICE_HOST);
