import { AsyncLocalStorage } from "node:async_hooks";
import { createHealth, Handler } from "kube-healthz";
import { expect, onTestFinished, test } from "vitest";
import { deferred, get, serve, until } from "../support/index.js";

test.each([
  ["settles", 20_000, (_health, answer) => answer.resolve()],
  ["times out", 500, () => {}],
  ["is overtaken by a pause", 20_000, (health) => health.pause()],
])(
  "each reply is written in its own request's context when a shared call %s",
  async (_name, timeoutMs, end) => {
    const [storage, answer, written] = [new AsyncLocalStorage(), deferred(), new Map()];
    const health = createHealth({ logger: false, timeoutMs, readiness: { db: () => answer.promise } });
    const probes = health.middleware();
    const { port } = await serve((req, res) => {
      const finish = res.end.bind(res);
      written.set(req.url, undefined);
      res.end = (body) => written.set(req.url, storage.getStore()) && finish(body);
      storage.run(req.url, () => probes(req, res));
    });
    const replies = Promise.all([get(port, "/readyz?a"), get(port, "/readyz?b")]);
    await until(() => written.size === 2);
    end(health, answer);
    await replies;
    expect(Object.fromEntries(written)).toEqual({ "/readyz?a": "/readyz?a", "/readyz?b": "/readyz?b" });
  },
);

test("a background check does not run in the context in which it was added", async () => {
  const [storage, seen] = [new AsyncLocalStorage(), []];
  const handler = new Handler({ logger: false });
  onTestFinished(() => handler.close());
  storage.run("a request", () =>
    handler.add("db", { check: () => seen.push(storage.getStore()), intervalMs: 5 }),
  );
  await until(() => seen.length > 2);
  expect(new Set(seen)).toEqual(new Set([undefined]));
});
