import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { freePort, fromRoot, node, serve, times, tls } from "../support/index.js";
import { scratchFolder } from "../support/real-servers.js";

async function cli(...args) {
  // With no PATH, as in a distroless image, and with no trust in the tests' certificate.
  const program = node(["dist/esm/cli.js", ...args], { PATH: "", NODE_EXTRA_CA_CERTS: "" });
  return [await program.exited, program.output];
}

const urlOf = async (listener) => `http://127.0.0.1:${(await serve(listener)).port}/readyz`;
const patient = ["--timeout", "20s"];

test.each([
  [200, [0, "body\n"]],
  [302, [0, "body\n"]],
  [399, [0, "body\n"]],
  [400, [1, expect.stringMatching(/(?=.*body\n)(?=.*HTTP status 400)/s)]],
  [500, [1, expect.stringContaining("HTTP status 500")]],
])("status %i", async (status, expected) => {
  const url = await urlOf((_req, res) => res.writeHead(status, { location: "/elsewhere" }).end("body\n"));
  expect(await cli("probe", url, ...patient)).toEqual(expected);
});

test("sends headers, and takes a URL with no scheme", async () => {
  const url = await urlOf(({ headers }, res) => res.end(`${headers.host} ${headers["x-a"]}`));
  expect(await cli("probe", url.slice(7), "--header", "HOST: a:80", "-H", "x-a:b", ...patient)).toEqual([
    0,
    "a:80 b\n",
  ]);
});

test.each([":PORT/readyz", "localhost:PORT/x?next=http://y"])("takes %s, and -t 1m", async (address) => {
  const { port } = await serve((req, res) => res.end(req.url));
  expect(await cli("probe", address.replace("PORT", port), "-t", "1m")).toEqual([
    0,
    `${address.split("PORT")[1]}\n`,
  ]);
});

test("says so if a port speaks no TLS", async () => {
  const url = (await urlOf(() => {})).replace("http", "https");
  expect(await cli("probe", url, ...patient)).toEqual([
    1,
    expect.stringContaining("use http:// in place of https://"),
  ]);
});

test("prints at most 10 KiB of an endless reply, with no control characters or passwords", async () => {
  const url = await urlOf((_req, res) => res.write(`\x1b[2J pg://u:hunter2@db ${"x".repeat(20_000)}`));
  const [code, output] = await cli("probe", url, ...patient);
  expect([code, output.slice(0, 20), output.length <= 10_240]).toEqual([0, "[2J pg://u:***@db xx", true]);
});

test("prints the first 10 KiB of a longer reply in gzip", async () => {
  const body = times(20_000, (n) => (n * 7919) % 100_003).join(" ");
  const url = await urlOf((_req, res) =>
    res.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(body)),
  );
  expect(await cli("probe", url, ...patient)).toEqual([0, `${body.slice(0, 10_240).trimEnd()}\n`]);
});

test.each(["-k", "--insecure"])("takes a self-signed certificate only with %s", async (flag) => {
  const { port } = await serve(https.createServer(tls, (_req, res) => res.end("ok")));
  const args = ["probe", `https://127.0.0.1:${port}`, ...patient];
  expect(await cli(...args)).toEqual([1, expect.stringMatching(/self.signed/)]);
  expect(await cli(...args, flag)).toEqual([0, "ok\n"]);
});

test.each(["-L", "--location"])(
  "%s follows redirects, and keeps credentials from other origins",
  async (flag) => {
    const other = await urlOf(({ headers }, res) =>
      res.writeHead(500).end(`${headers.authorization} ${headers["x-a"]}`),
    );
    const url = await urlOf(({ url: path, headers }, res) =>
      res
        .writeHead(headers.authorization ? 307 : 401, { location: path === "/readyz" ? "/next" : other })
        .end(),
    );
    const [code, output] = await cli("probe", url.replace("//", "//u:p@"), flag, "-H", "x-a: b", ...patient);
    expect([code, output.split("\n").sort()]).toEqual([
      1,
      ["", "kube-healthz: HTTP status 500", "undefined b"],
    ]);
  },
);

test("-L gives up on a loop", async () => {
  const url = await urlOf((_req, res) => res.writeHead(302, { location: "/readyz" }).end());
  expect(await cli("probe", url, "-L", ...patient)).toEqual([1, "kube-healthz: more than 10 redirects\n"]);
});

test("--unix-socket connects there, whatever the URL's host", async () => {
  const folder = scratchFolder();
  const path = join(folder.path, "app.sock");
  const server = http.createServer(({ headers, url }, res) => res.end(`${headers.host}${url}`)).listen(path);
  onTestFinished(() => void server.close(folder.remove));
  await once(server, "listening");
  expect(await cli("probe", "--unix-socket", path, "http://app.invalid/readyz", ...patient)).toEqual([
    0,
    "app.invalid/readyz\n",
  ]);
});

test.each(["200", "200ms", "0.2s"])("gives up after --timeout %s", async (time) => {
  expect(await cli("probe", await urlOf(() => {}), `--timeout=${time}`)).toEqual([
    1,
    "kube-healthz: timed out after 200 ms\n",
  ]);
});

test("gives the reason when nothing listens", async () => {
  const port = await freePort();
  expect(await cli("probe", `http://u:hunter2@127.0.0.1:${port}`, ...patient)).toEqual([
    1,
    `kube-healthz: connect ECONNREFUSED 127.0.0.1:${port}\n`,
  ]);
});

const { version } = JSON.parse(readFileSync(fromRoot("package.json"), "utf8"));

test.each([
  [["--version"], 0, new RegExp(`^${version}\n$`)],
  [["--help"], 0, /^Usage: kube-healthz probe URL/],
  [[], 1, /expected "probe" and one URL/],
  // 2130706433 would be read as 127.0.0.1, as 3000 would as 0.0.11.184.
  [["probe", "2130706433/readyz"], 1, /has a port and no host; write :2130706433\/readyz/],
  [["probe", "localhost:$PORT/readyz"], 1, /a variable that no shell has expanded/],
  [["probe", "ftp://localhost"], 1, /must start with http/],
  [["probe", "localhost:1", "--timeout", "2"], 1, /a time with a unit/],
  [["probe", "localhost:1", "--header", "nonsense"], 1, /must look like "Name: text"/],
  [["probe", "localhost:1", "-H", "a: 1", "-H", "a: 2"], 1, /twice/],
  [["probe", "localhost:1", "--retries"], 1, /Unknown option '--retries'/],
])("%j", async (args, code, output) => {
  expect(await cli(...args)).toEqual([code, expect.stringMatching(output)]);
});

test("a probe of plain HTTP loads neither TLS nor zlib", async () => {
  const { port } = await serve((_req, res) => res.end());
  const report =
    "data:text/javascript,process.on('exit', () => console.log(process.moduleLoadList.join('|')))";
  const program = node(["--import", report, "dist/esm/cli.js", "probe", "-t", "20s", `127.0.0.1:${port}`]);
  expect([await program.exited, program.output]).toEqual([0, expect.stringContaining("NativeModule http|")]);
  expect(program.output.match(/NativeModule (https|tls|zlib)\b/g)).toBeNull();
});
