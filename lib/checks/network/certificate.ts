import { VERDICT } from "../../engine/marks.js";
import type { Checker } from "../../index.js";
import { integer, type Milliseconds, optional, shape } from "../../support/options.js";

type Pem = string | Buffer;

const MAX_WARNING_MS = 30 * 24 * 3_600_000;

const optionsRule = shape({ warnWithinMs: optional(integer(0)) });

/**
 * Fails once the first certificate in `pem` has expired. It is degraded for `warnWithinMs` before that: by default the last
 * tenth of the certificate's life, or its last 30 days if that is less. For a certificate that rotates, give a function.
 *
 * @example
 * certificateCheck(() => readFile("/etc/tls/tls.crt"));
 */
export function certificateCheck(
  pem: Pem | (() => Pem | PromiseLike<Pem>),
  options?: { warnWithinMs?: Milliseconds },
): Checker {
  const { warnWithinMs } = optionsRule(options, "certificateCheck options");
  const fixed = typeof pem === "function" ? undefined : lifeOf(pem);
  return async () => {
    const { from, to } = fixed ?? lifeOf(await (pem as () => Promise<Pem>)());
    const expiresAt = new Date(to).toISOString();
    const leftMs = to - Date.now();
    const passed = { [VERDICT]: true, status: "pass", details: { expiresAt } };
    if (leftMs < 0)
      return { ...passed, status: "fail", error: new Error(`the certificate expired at ${expiresAt}`) };
    if (leftMs >= (warnWithinMs ?? Math.min((to - from) / 10, MAX_WARNING_MS))) return passed;
    return { ...passed, status: "warn", error: new Error(`the certificate expires at ${expiresAt}`) };
  };
}

function lifeOf(pem: Pem): { from: number; to: number } {
  try {
    const { validFrom, validTo } = new (process.getBuiltinModule("node:crypto").X509Certificate)(pem);
    return { from: Date.parse(validFrom), to: Date.parse(validTo) };
  } catch {
    // It does not repeat its input, which may be a private key.
    throw new TypeError(
      'certificateCheck pem must be a certificate in PEM, which has "-----BEGIN CERTIFICATE-----"; for a file, give () => readFile(path)',
    );
  }
}
