import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { connect, fromRoot, serve, statusOf, until } from "../support/index.js";
import { scratchFolder } from "../support/real-servers.js";
import { rehearse, startRehearsal } from "../support/rehearse.js";

const SERVICE = fromRoot("spec/fixtures/stopping-service.js");
const service = (way) => [process.execPath, SERVICE, way];
const shell = (line) => ["sh", "-c", line.replace("SERVER", `"${process.execPath}" "${SERVICE}"`)];
const QUICK = ["--lag", "0.5"];
// Set it to 20 to see that a verdict holds.
const repeats = Number(process.env.REHEARSALS ?? 1) - 1;

describe.concurrent("the findings", { repeats, timeout: 60_000 }, () => {
  test.for([
    {
      name: "has no handler",
      command: service("noHandler"),
      findings: [/^It died at the signal.*in flight/],
    },
    {
      name: "closes at once",
      command: service("closesAtOnce"),
      findings: [/refused during the lag/, /kept connection/],
    },
    {
      name: "waits and closes",
      command: service("waitsAndCloses"),
      findings: [/kept connections? in use/, /^Readiness kept/],
    },
    { name: "has terminus", command: service("terminus"), findings: [/kept connections? in use/] },
    {
      name: "ends its pool first",
      command: service("endsPoolFirst"),
      findings: [/turned into 5xx after the signal/],
    },
    {
      name: "sheds with 429",
      command: service("answers429"),
      findings: [/turned into 4xx after the signal/],
    },
    {
      name: "is behind a shell that dies",
      command: shell("SERVER good; true"),
      findings: [/the launcher's exit killed it/],
      killed: true,
    },
    {
      name: "is behind a shell that keeps the signal",
      command: shell("trap : TERM; SERVER good; true"),
      flags: ["--grace", "2s"],
      findings: [/the signal never reached/, /^It was killed/],
      killed: true,
    },
    {
      name: "never exits",
      command: service("neverExits"),
      flags: ["--grace", "4", "--pre-stop", "0"],
      findings: [/^It was killed/],
      killed: true,
    },
    {
      name: "is too late after preStop",
      command: service("neverExits"),
      flags: ["--grace", "1s", "--pre-stop", "1s"],
      findings: [/still running 2.\d s after SIGTERM.*preStop took 1.0 s/],
      killed: true,
    },
    { name: "stays ready", command: service("staysReady"), findings: [/^Readiness kept passing/], ok: true },
    { name: "is good", command: shell("exec SERVER good"), findings: [], ok: true },
  ])("for a service that $name", async ({ command, flags = [], findings, ok = false, killed = false }) => {
    const result = await rehearse(command, [...QUICK, ...flags]);
    const expected = findings.map((pattern) =>
      expect.objectContaining({ message: expect.stringMatching(pattern), cure: expect.any(String) }),
    );
    expect(result).toMatchObject({
      status: ok ? 0 : 1,
      ok,
      killed,
      stopMs: expect.any(Number),
      ...(ok && { lost: 0 }),
      // A service that fails may also cut a request or not, by chance. One that passes has no such finding.
      findings: ok ? expected : expect.arrayContaining(expected),
    });
    expect(result.requests).toBeGreaterThan(20);
  });
});

describe.concurrent("the report", () => {
  test("of a good service is a timeline and the counts, with none of its output", async () => {
    const program = await startRehearsal(service("good"), QUICK);
    expect([await program.exited, program.output]).toEqual([
      0,
      expect.stringMatching(
        /ready.*SIGTERM.*readiness failed.*exited with code 0.*answered, 0 lost\n\nPASSED/s,
      ),
    ]);
    expect(program.output).not.toContain("connecting to");
  });

  test("of a bad one fits on a screen, with its last lines masked and each cure", async () => {
    const program = await startRehearsal(service("closesAtOnce"), QUICK);
    expect([await program.exited, program.output]).toEqual([
      1,
      expect.stringMatching(/pg:\/\/app:\*\*\*@db.*refused.*Finding:.*Cure:.*FAILED/s),
    ]);
    expect(program.output.split("\n").length).toBeLessThan(30);
  });

  test("does not prescribe the flag to a command that has it", async () => {
    const command = [process.execPath, "--import", "kube-healthz/register", SERVICE, "noHandler"];
    const { findings } = await rehearse(command, QUICK, { env: { KUBE_HEALTHZ: "off" }, cwd: fromRoot("") });
    expect(findings).toMatchObject([{ cure: expect.stringMatching(/^The preload did not act/) }]);
  });

  test("says so if URL had to serve as the probe", async () => {
    const program = await startRehearsal(service("noProbe"), QUICK);
    expect([await program.exited, program.output]).toEqual([0, expect.stringContaining("/readyz gave 404")]);
  });

  test("-k, -H and --ready reach the service", async () => {
    const flags = [...QUICK, "-k", "-H", "X-Key: hunter2", "--ready", "readyz", "--clients", "4"];
    const options = { url: "https://127.0.0.1:PORT/work", env: { NODE_EXTRA_CA_CERTS: "" } };
    expect(await rehearse(service("secure"), flags, options)).toMatchObject({ ok: true });
  });

  test("needs a small heap, however much the service prints", async () => {
    expect(await rehearse(service("chatty"), QUICK, { node: ["--max-old-space-size=24"] })).toMatchObject({
      ok: true,
    });
  });
});

describe("it cannot rehearse", () => {
  test.concurrent.for([
    [service("broken"), [], /answered with status 500 before any signal/],
    [service("neverReady"), ["--start-timeout", "3s"], /not ready within --start-timeout.*503/],
    [["false"], [], /ended with code 1 before the service was ready/],
    [["no-such-program"], [], /could not start "no-such-program": there is no such program/],
    [["true"], ["--lag", "soon"], /--lag/],
    [["true"], ["--clients", "201"], /--clients.*200/],
    [["true"], ["--lagg"], /Unknown option '--lagg'/],
    [[], [], /then -- and a command/],
  ])("%j %j, and says why in a sentence", async ([command, flags, message]) => {
    const program = await startRehearsal(command, flags);
    expect([await program.exited, program.output.trim().split("\n").at(-1)]).toEqual([
      2,
      expect.stringMatching(message),
    ]);
    expect(program.output).not.toMatch(/^\s+at /m);
  });

  test.each([[[]], [["--ready", "/readyz"]]])("the readiness path itself, with %j", async (flags) => {
    const program = await startRehearsal(service("good"), [...QUICK, ...flags], {
      url: "127.0.0.1:PORT/readyz",
    });
    expect([await program.exited, program.output]).toEqual([
      2,
      expect.stringContaining("is meant to fail during a stop"),
    ]);
  });

  test("a URL that already answers, which gets no request", async () => {
    const handler = vi.fn();
    const { port } = await serve(handler);
    const program = await startRehearsal(["true"], [], { url: `127.0.0.1:${port}` });
    expect([await program.exited, program.output, handler.mock.calls]).toEqual([
      2,
      expect.stringContaining("answers before the command"),
      [],
    ]);
  });

  test("a server that its launcher detaches, which it leaves alone", async ({ onTestFinished }) => {
    const folder = scratchFolder();
    const log = join(folder.path, "log");
    onTestFinished(() => {
      process.kill(Number(/as (\d+)\./.exec(readFileSync(log, "utf8"))[1]), "SIGKILL");
      folder.remove();
    });
    const program = await startRehearsal(shell(`setsid SERVER good >"${log}" 2>&1 & exec sleep 600`), QUICK);
    expect([await program.exited, program.output]).toEqual([2, expect.stringContaining("still answers")]);
    expect(await statusOf(program.port, "/")).toBe(200);
  });
});

test.each(["SIGINT", "SIGTERM", "its end"])("at %s, nothing of its process group is left", async (signal) => {
  const program = await startRehearsal(shell("SERVER withHelper; true"), QUICK);
  const processes = () => {
    const list = execFileSync("ps", ["-A", "-o", "pid=,ppid=,pgid=,stat="], { encoding: "utf8" });
    return Array.from(list.matchAll(/(\d+) +(\d+) +(\d+) +[^Z ]/g), (match) => match.slice(1).map(Number));
  };
  const [group] = await until(() => processes().find(([, parent]) => parent === program.child.pid));
  await until(() => statusOf(program.port, "/"));
  expect(await (signal === "its end" ? program.exited : program.stop(signal))).toBe(
    signal === "its end" ? 1 : 2,
  );
  await until(() => processes().every(([, , each]) => each !== group));
  await expect(connect(program.port)).rejects.toMatchObject({ code: "ECONNREFUSED" });
});
