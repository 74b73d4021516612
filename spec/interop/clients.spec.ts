// Real clients, against servers that the tests make.
import { writeFileSync } from "node:fs";
import { Handler } from "kube-healthz";
import { createClient } from "redis";
import { expect, onTestFinished, test } from "vitest";
import { useApps } from "../support/apps.js";
import { outcome } from "../support/checks.js";
import { database } from "../support/databases.js";
import { recipe } from "../support/docs.js";
import { freePort, node, recordLogs, serve, statusOf, until } from "../support/index.js";
import { startRedis } from "../support/real-servers.js";

const apps = useApps("@aws-sdk/client-s3@3", "openapi-fetch@0", "axios@1", "@modelcontextprotocol/sdk@1");

test.each([{}, { "x-amz-checksum-crc32": "AAAAAA==" }])(
  "S3's GetObject, with the headers %j, leaves the client its connections",
  async (headers) => {
    const { port } = await serve((_req, res) => res.writeHead(200, headers).end(Buffer.alloc(2 ** 20)));
    const { GetObjectCommand, S3Client } = apps.require("@aws-sdk/client-s3");
    const credentials = { accessKeyId: "test", secretAccessKey: "test" };
    const s3 = new S3Client({
      endpoint: `http://127.0.0.1:${port}`,
      region: "test",
      forcePathStyle: true,
      credentials,
    });
    const check = () => s3.send(new GetObjectCommand({ Bucket: "orders", Key: "ping" }));
    // It has 50 of them.
    for (let probe = 0; probe < 60; probe++) expect(await outcome(check, 5000)).toBe("pass");
  },
);

test.each([
  [200, { status: "ok" }, /^pass$/],
  [200, [{ payment_id: 1, status: "FAILED" }], /^pass$/],
  [200, { status: "DOWN", components: { db: { status: "DOWN" } } }, /failing: db/],
  [503, { message: "warming up" }, /503/],
])("openapi-fetch and axios, given %i and %j, say %s", async (status, body, verdict) => {
  const { port } = await serve((_req, res) =>
    res.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body)),
  );
  const baseUrl = `http://127.0.0.1:${port}`;
  expect(await outcome(() => apps.require("openapi-fetch").default({ baseUrl }).GET("/"))).toMatch(verdict);
  expect(
    await outcome(() => apps.require("axios").get(baseUrl, { proxy: false, validateStatus: null })),
  ).toMatch(verdict);
});

test("a Redis that lacks HELLO echoes the password, and the log does not", async (context) => {
  const { port } = await (await database(() => startRedis, context)).start("--rename-command", "HELLO", "");
  const settings = {
    url: `redis://app:hunter2@127.0.0.1:${port}`,
    RESP: 3,
    socket: { reconnectStrategy: false },
  };
  const check = () =>
    createClient(settings)
      .on("error", () => {})
      .connect();
  await expect(check()).rejects.toThrow("hunter2");
  const { logger, lines } = recordLogs();
  await new Handler({ logger, checks: { check } }).run();
  expect(JSON.stringify(lines)).toMatch(/^(?!.*hunter2).*unknown command/);
});

test.each([
  ["the manual's recipe answers", (code) => code, "done"],
  ["closing each transport loses", (code) => code.replace("closeStandaloneSSEStream", "close"), "lost"],
])("in the shutdown of an MCP server, %s a tool call in flight", async (_name, change, expected) => {
  const port = await freePort();
  writeFileSync(
    apps.path("mcp.js"),
    `import { setTimeout as sleep } from "node:timers/promises";
    import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
    import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
    import express from "express";
    import { createHealth } from "kube-healthz";
    const [port, host, app, health, transports] = [${port}, "127.0.0.1", express(), createHealth(), new Map()];
    async function newTransport() {
      const onsessioninitialized = (id) => void transports.set(id, transport);
      const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: () => crypto.randomUUID(), onsessioninitialized });
      const mcp = new McpServer({ name: "orders", version: "1" });
      mcp.registerTool("work", {}, () => (console.log("working"), sleep(4000, { content: [{ type: "text", text: "done" }] })));
      return mcp.connect(transport).then(() => transport);
    }
    async function handleMcp(req, res) {
      if (req.method === "GET") console.log("streaming");
      await (transports.get(req.get("mcp-session-id")) ?? (await newTransport())).handleRequest(req, res);
    }
    ${change(recipe("docs/shutdown.md", "An MCP server", "js"))}`,
  );
  const service = node([apps.path("mcp.js")], { KUBE_HEALTHZ_DELAY: "1" });
  await until(() => statusOf(port, "/"), 20_000);
  const { Client } = apps.require("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = apps.require(
    "@modelcontextprotocol/sdk/client/streamableHttp.js",
  );
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(`http://127.0.0.1:${port}/mcp`)));
  onTestFinished(() => client.close());
  const result = client.callTool({ name: "work" }, undefined, { timeout: 10_000 }).then(
    ({ content }) => content[0].text,
    () => "lost",
  );
  await Promise.all(["working", "streaming"].map((line) => service.printed(line)));
  expect([await service.stop("SIGTERM"), await result]).toEqual([0, expected]);
  expect(service.output).not.toContain("broke off");
});
