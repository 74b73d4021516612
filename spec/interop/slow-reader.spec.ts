import { describe, expect, test } from "vitest";
import { fromRoot } from "../support/index.js";
import { launch } from "../support/processes.js";

const REPLY_BYTES = 400_000;

async function bytesRead(settings) {
  const script = [
    fromRoot("spec/interop/slow-reader.js"),
    JSON.stringify({ ...settings, bytes: REPLY_BYTES }),
  ];
  const program = launch("unshare", ["--user", "--map-root-user", "--net", process.execPath, ...script], {
    env: { PATH: `${process.env.PATH}:/usr/sbin` },
  });
  expect(await program.exited, program.output).toBe(0);
  return Number(program.output);
}

describe.concurrent("a caller that reads 40 KB a second, from a network that goes when the process exits", () => {
  test.for([
    { protocol: "http", connection: "keep-alive" },
    { protocol: "http", connection: "close" },
    { protocol: "http2" },
  ])("gets its whole reply, with %j", async (settings) => {
    expect(await bytesRead(settings)).toBe(REPLY_BYTES);
  });

  test("does not, without us", async () => {
    expect(await bytesRead({ protocol: "http", connection: "close", isPlain: true })).toBeLessThan(
      REPLY_BYTES,
    );
  });
});
