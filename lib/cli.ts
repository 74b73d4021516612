#!/usr/bin/env node
import { parseArgs } from "node:util";
import { send } from "./outbound/client.js";
import { headersRule, urlRule } from "./outbound/options.js";
import { sendFollowingRedirects } from "./outbound/redirects.js";
import { withDeadline } from "./support/deadline.js";
import { describeError } from "./support/errors.js";
import { maskSecrets } from "./support/mask.js";
import { milliseconds, optional, printableName, refuse } from "./support/options.js";

const USAGE = `Usage: kube-healthz probe URL [options]

Sends one GET and prints the reply. Exits 0 for a status from 200 to 399, and 1 otherwise.

Options:
  -t, --timeout TIME         Give up after this long, such as 500ms or 2s (default 1s)
  -H, --header "NAME: TEXT"  Send this header; repeat it for more
  -k, --insecure             Accept any TLS certificate, such as a self-signed one
  -L, --location             Follow up to 10 redirects
      --unix-socket PATH     Connect to this socket, whatever the URL's host
  -h, --help                 Show this text`;

// As much as the kubelet reads.
const MAX_BODY_BYTES = 10 * 1024;

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      timeout: { type: "string", short: "t", default: "1s" },
      header: { type: "string", short: "H", multiple: true, default: [] },
      insecure: { type: "boolean", short: "k" },
      location: { type: "boolean", short: "L" },
      "unix-socket": { type: "string" },
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) return console.log(USAGE);
  const [command, address, ...extra] = positionals;
  if (command !== "probe" || !address || extra.length > 0)
    throw new Error(`expected "probe" and one URL\n\n${USAGE}`);

  const url = urlRule(address.includes("://") ? address : `http://${address.trim()}`, "the URL");
  const headers = parseHeaders(values.header);
  const read = { maxBytes: MAX_BODY_BYTES, overflow: "truncate" } as const;
  const socketPath = optional(printableName)(values["unix-socket"], "--unix-socket");
  const connection = { socketPath, ...(values.insecure && ({ rejectUnauthorized: false } as const)) };
  const { status, body } = await withDeadline(parseTime(values.timeout), (signal) =>
    (values.location ? sendFollowingRedirects : send)(url, { headers, signal, read, connection }),
  );
  // Control characters are dropped, so that a reply cannot give commands to a terminal.
  if (body)
    console.log(
      maskSecrets(body)
        .replace(/[^\P{Cc}\n\t]/gu, "")
        .trimEnd(),
    );
  if (status < 200 || status >= 400) throw new Error(`HTTP status ${status}`);
}

function parseTime(text: string): number {
  const [, amount, unit] = /^\s*(\d*\.?\d+)\s*(ms|s)?\s*$/i.exec(text) ?? [];
  // A bare number is milliseconds, but a small one is more likely meant as curl's seconds.
  if (!amount || (!unit && Number(amount) < 100))
    refuse("--timeout", "a time with a unit, such as 500ms or 2s", text);
  return milliseconds()(Number(amount) * (unit?.toLowerCase() === "s" ? 1000 : 1), "--timeout");
}

function parseHeaders(lines: readonly string[]): Record<string, string> {
  const entries = lines.map((line) => /^([^:]+):(.*)$/s.exec(line)?.slice(1));
  if (entries.includes(undefined)) throw new Error('--header must look like "Name: text"');
  const headers = Object.fromEntries(entries as string[][]);
  if (Object.keys(headers).length < lines.length) throw new Error("--header has one name twice; keep one");
  return headersRule(headers, "--header");
}

main().catch((error: unknown) => {
  // Exits outright, so that nothing which is still connecting keeps the process alive.
  process.stderr.write(`kube-healthz: ${describeError(error)}\n`, () => process.exit(1));
});
