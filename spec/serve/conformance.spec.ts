import express5 from "express";
import express4 from "express4";
import { Handler } from "kube-healthz";
import { describe, expect, test } from "vitest";
import recorded from "../fixtures/healthz-cases.json";
import { get, serve } from "../support/index.js";

const withPath = (handler) => handler.middleware({ path: "/healthz" });
const nested = (express) => (handler) =>
  express().use("/ops", express.Router().use("/healthz", handler.middleware()));

const stacks = [
  ["node:http", "", withPath],
  ["Express 5", "", (handler) => express5().use("/healthz", handler.middleware())],
  ["Express 4", "", (handler) => express4().use("/healthz", handler.middleware())],
  ["Express 5 with path", "", (handler) => express5().use(withPath(handler))],
  ["Express 4 with path", "", (handler) => express4().use(withPath(handler))],
  ["a nested Express 5 router", "/ops", nested(express5)],
  ["a nested Express 4 router", "/ops", nested(express4)],
];

function handlerFor(checks) {
  const ran = [];
  const toChecker =
    ({ name, error }) =>
    async () => {
      ran.push(name);
      if (error !== null) throw new Error(error);
    };
  return {
    ran,
    handler: new Handler({
      logger: false,
      exposeErrors: true,
      checks: new Map(checks.map((each) => [each.name, toChecker(each)])),
    }),
  };
}

const sorted = (names) => names.toSorted((a, b) => (a < b ? -1 : 1));

function expectRecorded({ status, headers, body }, ran, expected) {
  expect({ status, body, type: headers["content-type"], ran: sorted(ran) }).toEqual({
    status: expected.status,
    body: expected.body,
    type: expected.contentType,
    ran: sorted(expected.ran),
  });
  expect(headers).toMatchObject({ "cache-control": "no-store", "x-content-type-options": "nosniff" });
  if (body) expect(headers["content-length"]).toBe(`${Buffer.byteLength(body)}`);
}

describe.each(stacks)("controller-runtime's replies on %s", (_name, prefix, mount) => {
  test.each(recorded.cases)("$id", async ({ checks, method, target, expect: expected }) => {
    const { handler, ran } = handlerFor(checks);
    const { port } = await serve(mount(handler));
    expectRecorded(await get(port, prefix + target, { method }), ran, expected);
  });
});

describe("controller-runtime's replies through fetchHandler", () => {
  // A Request has already rewritten these paths when the handler gets it.
  const rewritten = ["subpath-dotdot-above-mount", "subpath-backslash-not-separator"];

  test.each(recorded.cases.filter(({ id }) => !rewritten.includes(id)))(
    "$id",
    async ({ checks, method, target, expect: expected }) => {
      const { handler, ran } = handlerFor(checks);
      const response = await handler.fetchHandler({ path: "/healthz" })(
        new Request(`http://pod${target}`, { method }),
      );
      const reply = {
        status: response.status,
        headers: Object.fromEntries(response.headers),
        body: await response.text(),
      };
      expectRecorded(reply, ran, expected);
    },
  );
});
