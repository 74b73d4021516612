import { parseArgs } from "node:util";
import { integer } from "../../support/options.js";
import { parseHeaders, parseTime, parseUrl, REQUEST_FLAGS } from "../flags.js";

export const USAGE = `Usage: kube-healthz rehearse URL [options] -- COMMAND...

Starts COMMAND, calls URL with GET, and stops it as Kubernetes does. Exits 0 if nothing was lost or put
at risk and the service ended in time, 1 otherwise, and 2 if it could not rehearse.

Options:
      --ready PATH|URL       The readiness probe (default /readyz, or URL if that gives 404)
      --lag TIME             How long new connections still come after the stop begins (default 2s)
      --pre-stop TIME        A preStop sleep, which counts towards the grace period (default 0s)
      --grace TIME           terminationGracePeriodSeconds (default 30s; a bare number is seconds)
      --clients N            Half keep their connection, half open a new one each time (default 12, at most 200)
      --start-timeout TIME   How long it may take to get ready (default 60s)
  -H, --header "NAME: TEXT"  Send this header; repeat it for more
  -k, --insecure             Accept any TLS certificate, such as a self-signed one
      --json                 Print one object in place of the report
  -h, --help                 Show this text`;

const MAX_CLIENTS = 200;

export const AIMED_AT_READINESS =
  "the URL is that of the readiness probe, which is meant to fail during a stop; give a URL of the service's own work";

export function isSamePlace(one: URL, other: URL): boolean {
  const placeOf = ({ origin, pathname }: URL) => origin + pathname.replace(/\/$/, "");
  return placeOf(one) === placeOf(other);
}

export type Settings = NonNullable<ReturnType<typeof readSettings>>;

/** Undefined if the user asked for help. */
export function readSettings(args: string[]) {
  const split = args.includes("--") ? args.indexOf("--") : args.length;
  const { values, positionals } = parseFlags(args.slice(0, split));
  if (values.help) return undefined;
  const [address, ...extra] = positionals;
  const [program, ...programArgs] = args.slice(split + 1);
  if (!address || extra.length > 0 || !program)
    throw new Error(
      "expected one URL, then -- and a command, as in: rehearse localhost:3000 -- node server.js",
    );

  const url = parseUrl(address);
  const readyUrl = readyUrlOf(values.ready?.trim() ?? "/readyz", url);
  if (values.ready === undefined && isSamePlace(url, readyUrl)) throw new Error(AIMED_AT_READINESS);
  const inSeconds = (flag: "lag" | "pre-stop" | "grace") => parseTime(values[flag], `--${flag}`, 0, "s");
  return {
    url,
    readyUrl,
    isReadyUrlGiven: values.ready !== undefined,
    program,
    programArgs,
    hasPreload: [...programArgs, process.env.NODE_OPTIONS].some((text) =>
      /kube-healthz\/\S*(register|drain|guard)/.test(text ?? ""),
    ),
    lagMs: inSeconds("lag"),
    preStopMs: inSeconds("pre-stop"),
    graceMs: inSeconds("grace"),
    startTimeoutMs: parseTime(values["start-timeout"], "--start-timeout"),
    clients: integer(1, MAX_CLIENTS)(values.clients, "--clients"),
    headers: parseHeaders(values.header),
    tls: values.insecure ? ({ rejectUnauthorized: false } as const) : {},
    isJson: values.json === true,
  };
}

function parseFlags(args: string[]) {
  try {
    return parseArgs({
      args,
      allowPositionals: true,
      options: {
        ...REQUEST_FLAGS,
        ready: { type: "string" },
        lag: { type: "string", default: "2s" },
        "pre-stop": { type: "string", default: "0s" },
        grace: { type: "string", default: "30s" },
        clients: { type: "string", default: "12" },
        "start-timeout": { type: "string", default: "60s" },
        json: { type: "boolean" },
      },
    });
  } catch (error) {
    // The rest of Node's message advises putting the flag after "--", where it would go to the service.
    throw new Error(`${(error as Error).message.split(/\.\s/)[0]}; see kube-healthz rehearse --help`);
  }
}

/** "readyz" and "/readyz" are paths. "localhost:9000/readyz" is a URL. */
function readyUrlOf(given: string, url: URL): URL {
  return /^[^/?]*:/.test(given)
    ? parseUrl(given, "--ready")
    : new URL(`./${given.replace(/^\/+/, "")}`, new URL("/", url));
}
