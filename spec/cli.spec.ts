import { expect, test } from "vitest";
import { freePort, node, serve } from "./support/index.js";

async function cli(...args) {
  const program = node(["dist/esm/cli.js", ...args]);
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

test("prints at most 10 KiB of an endless reply, with no control characters or passwords", async () => {
  const url = await urlOf((_req, res) => res.write(`\x1b[2J pg://u:hunter2@db ${"x".repeat(20_000)}`));
  const [code, output] = await cli("probe", url, ...patient);
  expect([code, output.slice(0, 20), output.length <= 10_240]).toEqual([0, "[2J pg://u:***@db xx", true]);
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

test.each([
  [["--help"], 0, /^Usage: kube-healthz probe URL/],
  [[], 1, /expected "probe" and one URL/],
  [["probe", "ftp://localhost"], 1, /must start with http/],
  [["probe", "localhost:1", "--timeout", "2"], 1, /a time with a unit/],
  [["probe", "localhost:1", "--header", "nonsense"], 1, /must look like "Name: text"/],
  [["probe", "localhost:1", "-H", "a: 1", "-H", "a: 2"], 1, /twice/],
  [["probe", "localhost:1", "--retries"], 1, /Unknown option '--retries'/],
])("%j", async (args, code, output) => {
  expect(await cli(...args)).toEqual([code, expect.stringMatching(output)]);
});
