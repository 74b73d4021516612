import { X509Certificate } from "node:crypto";
import { Handler } from "kube-healthz";
import { certificateCheck } from "kube-healthz/checks";
import { expect, test, vi } from "vitest";
import { tls } from "../support/index.js";

const DAY_MS = 86_400_000;
const expiry = Date.parse(new X509Certificate(tls.cert).validTo);
const resultOf = async (check) => (await new Handler({ logger: false, checks: { check } }).run()).checks[0];

test.each([
  [31, undefined, "pass"],
  [29, undefined, "warn"],
  [29, { warnWithinMs: 7 * DAY_MS }, "pass"],
  [89, { warnWithinMs: `${90 * DAY_MS}` }, "warn"],
  [-0.001, undefined, "fail"],
])("with %d days of a long life left, and %j, it is a %s", async (days, options, status) => {
  vi.spyOn(Date, "now").mockReturnValue(expiry - days * DAY_MS);
  const details = { expiresAt: new Date(expiry).toISOString() };
  for (const pem of [tls.cert, [tls.key, tls.cert].join(""), async () => Buffer.from(tls.cert)])
    expect(await resultOf(certificateCheck(pem, options))).toMatchObject({ status, details });
});

test("a short life is degraded only in its last tenth", async () => {
  vi.spyOn(X509Certificate.prototype, "validFrom", "get").mockReturnValue(
    new Date(expiry - 10 * DAY_MS).toUTCString(),
  );
  const statusAt = async (days) => {
    vi.spyOn(Date, "now").mockReturnValue(expiry - days * DAY_MS);
    return (await resultOf(certificateCheck(tls.cert))).status;
  };
  expect([await statusAt(1.1), await statusAt(0.9)]).toEqual(["pass", "warn"]);
});

test("what is no certificate is refused when it is given, and fails if a function gives it", async () => {
  for (const wrong of ["/etc/tls/tls.crt", tls.key, undefined, Promise.resolve(tls.cert)])
    expect(() => certificateCheck(wrong)).toThrow(/^certificateCheck pem must be a certificate in PEM/);
  expect((await resultOf(certificateCheck(() => "tls.crt"))).error.message).toMatch(/must be a certificate/);
});
