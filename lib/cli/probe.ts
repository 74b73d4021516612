import { parseArgs } from "node:util";
import { maskSecrets } from "../log/mask.js";
import { send, sendFollowingRedirects } from "../outbound/client.js";
import { withDeadline } from "../support/deadline.js";
import { optional, printableName } from "../support/options.js";
import { withoutControls } from "../support/text.js";
import { VERSION } from "../support/version.js";
import { parseHeaders, parseTime, parseUrl, plainPortError, REQUEST_FLAGS } from "./flags.js";

const USAGE = `Usage: kube-healthz probe URL [options]

Sends one GET and prints the reply. Exits 0 for a status from 200 to 399, and 1 otherwise.

Options:
  -t, --timeout TIME         Give up after this long, such as 500ms or 2s (default 1s)
  -H, --header "NAME: TEXT"  Send this header; repeat it for more
  -k, --insecure             Accept any TLS certificate, such as a self-signed one
  -L, --location             Follow up to 10 redirects
      --unix-socket PATH     Connect to this socket, whatever the URL's host
  -h, --help                 Show this text
      --version              Show the version

To find out whether a service loses requests as it stops: kube-healthz rehearse --help`;

// As much as the kubelet reads.
const MAX_BODY_BYTES = 10 * 1024;

/** Rejects if the probe fails. */
export async function probe(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      ...REQUEST_FLAGS,
      timeout: { type: "string", short: "t", default: "1s" },
      version: { type: "boolean" },
      location: { type: "boolean", short: "L" },
      "unix-socket": { type: "string" },
    },
  });
  if (values.help) return console.log(USAGE);
  if (values.version) return console.log(VERSION);
  const [command, address, ...extra] = positionals;
  if (command !== "probe" || !address || extra.length > 0)
    throw new Error(`expected "probe" and one URL\n\n${USAGE}`);

  const url = parseUrl(address);
  const headers = parseHeaders(values.header);
  const read = { maxBytes: MAX_BODY_BYTES, overflow: "truncate" } as const;
  const socketPath = optional(printableName)(values["unix-socket"], "--unix-socket");
  const connection = { socketPath, ...(values.insecure && ({ rejectUnauthorized: false } as const)) };
  const timeoutMs = parseTime(values.timeout, "--timeout", 1, "ms");
  const { status, body } = await withDeadline(timeoutMs, (signal) =>
    (values.location ? sendFollowingRedirects : send)(url, { headers, signal, read, connection }),
  ).catch((error: unknown) => Promise.reject(plainPortError(error) ?? error));
  if (body) console.log(withoutControls(maskSecrets(body)).trimEnd());
  if (status < 200 || status >= 400) throw new Error(`HTTP status ${status}`);
}
