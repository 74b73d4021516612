import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { text } from "node:stream/consumers";
import { Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import express5 from "express";
import express4 from "express4";
import Fastify from "fastify";
import Koa from "koa";
import { createHealth } from "kube-healthz";
import { Server as SocketIo } from "socket.io";
import { describe, expect, onTestFinished, test } from "vitest";
import { get, script, serve, statusOf, tls } from "../support/index.js";
import { keepAlive } from "../support/shutdown.js";

/** Each gives a request listener that notes the URL and refuses it, as auth would. */
const frameworks = {
  "Express 5": (deny) => express5().use(deny),
  "Express 4": (deny) => express4().use(deny),
  Koa: (deny) =>
    new Koa()
      .use((ctx) => {
        ctx.respond = false;
        deny(ctx.req, ctx.res);
      })
      .callback(),
  async Fastify(deny) {
    const app = Fastify().addHook("onRequest", (request, reply) => deny(request.raw, reply.hijack().raw));
    await app.ready();
    return (req, res) => app.routing(req, res);
  },
  async NestJS(deny) {
    class AppModule {}
    Module({})(AppModule);
    const app = await NestFactory.create(AppModule, { logger: false });
    await app.use(deny).init();
    return app.getHttpAdapter().getInstance();
  },
};

describe.each(["before", "after"])("with listeners that are added %s it", (order) => {
  test.each([...Object.keys(frameworks), "socket.io"])(
    "probes never reach %s, and all else does",
    async (name) => {
      const seen = [];
      const deny = (req, res) => seen.push(req.url) && res.writeHead(401).end();
      const [health, server] = [createHealth({ logger: false }), http.createServer()];
      if (order === "after") health.attach(server);
      server.on("request", name === "socket.io" ? deny : await frameworks[name](deny));
      if (name === "socket.io") {
        const io = new SocketIo(server);
        onTestFinished(() => void io.engine.close());
      }
      if (order === "before") expect(health.attach(server)).toBe(server);
      const { port } = await serve(server);

      const paths = ["/readyz?verbose", "/livez/ping", "/readyzz", "/socket.io/?EIO=4&transport=polling"];
      const statuses = await Promise.all(paths.map((path) => statusOf(port, path)));
      expect(statuses).toEqual([200, 200, 401, name === "socket.io" ? 200 : 401]);
      expect(seen.filter((url) => !url.includes("socket.io"))).toEqual(["/readyzz"]);
      await health.close();
      expect(await statusOf(port, "/readyz")).toBe(401);
    },
  );
});

test.each(["attach", "gracefulShutdown"])(
  "in a drain a probe says Connection: close, if %s came first",
  async (first) => {
    const health = createHealth({ logger: false });
    const { server, port } = await serve(https.createServer(tls));
    if (first === "attach") health.attach(server);
    const { shutdown, finished } = health.gracefulShutdown(server, { signals: [], idleGraceMs: 600_000 });
    health.attach(server);
    const client = keepAlive(true);
    expect((await get(port, "/readyz", client)).headers.connection).toBe("keep-alive");
    void shutdown();
    expect(await get(port, "/readyz", client)).toMatchObject({
      status: 500,
      headers: { connection: "close" },
    });
    expect(await finished).toEqual({ clean: true });
  },
);

test("works on an HTTP/2 server that uses request", async () => {
  const server = http2.createServer((_req, res) => res.end("app"));
  const { port } = await serve(createHealth({ logger: false }).attach(server));
  const session = http2.connect(`http://127.0.0.1:${port}`).on("error", () => {});
  onTestFinished(() => session.destroy());
  const bodies = ["/readyz", "/other"].map((path) => text(session.request({ ":path": path })));
  expect(await Promise.all(bodies)).toEqual(["ok", "app"]);
});

test("two of them share a server, and closing one leaves the other", async () => {
  const [first, second] = ["/a", "/b"].map((readiness) =>
    createHealth({ logger: false, paths: { readiness } }),
  );
  const server = http.createServer((_req, res) => res.writeHead(404).end());
  second.attach(first.attach(server));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  await first.close();
  const { port } = server.address();
  expect([await statusOf(port, "/a"), await statusOf(port, "/b")]).toEqual([404, 200]);
});

test("refuses an application in place of its server", () => {
  expect(() => createHealth({ logger: false }).attach(express5())).toThrow(
    /such as the result of app.listen/,
  );
});

test.each(["before", "after"])("OpenTelemetry, enabled %s it, makes no span for a probe", async (order) => {
  const enable = `new HttpInstrumentation({ disableOutgoingRequestInstrumentation: true }); require("http");`;
  const program = script(`import http from "node:http";
    import { createRequire } from "node:module";
    import { HttpInstrumentation } from "@opentelemetry/instrumentation-http";
    import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
    import { createHealth } from "kube-healthz";
    const require = createRequire(import.meta.url);
    const exporter = new InMemorySpanExporter();
    new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
    ${order === "before" ? enable : ""}
    const spans = () => exporter.getFinishedSpans().map(({ attributes }) => attributes["http.target"] ?? attributes["url.path"]);
    const server = createHealth().attach(http.createServer((req, res) => res.end(JSON.stringify(spans()))));
    ${order === "after" ? enable : ""}
    server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`);
  const port = Number((await program.printed(/port (\d+)\./))[1]);
  for (const path of ["/work", "/readyz", "/healthz"]) await get(port, path);
  expect(JSON.parse((await get(port, "/spans")).body)).toEqual(["/work"]);
});
