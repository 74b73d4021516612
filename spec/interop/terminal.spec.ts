// A service at a real terminal, which Python's pty module gives it.
import { expect, onTestFinished, test } from "vitest";
import { fromRoot } from "../support/index.js";
import { launch } from "../support/processes.js";
import { openStream } from "../support/services.js";

test.each([
  [
    "gracefulShutdown",
    'require("kube-healthz").createHealth().gracefulShutdown(server, { timeoutMs: 600_000 })',
  ],
  ["a preload", 'require("kube-healthz/register")'],
])("under %s, Ctrl-C breaks an event stream off at once", { timeout: 15_000 }, async (_name, install) => {
  const source = `const server = require("http").createServer((_req, res) =>
      res.writeHead(200, { "content-type": "text/event-stream" }).write("data: hello\\n\\n"));
    ${install};
    server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`;
  const args = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", process.execPath, "-e", source];
  const terminal = launch("python3", args, { cwd: fromRoot("") });
  onTestFinished(() => terminal.stop());
  const { ended } = await openStream(Number((await terminal.printed(/port (\d+)\./))[1]));
  terminal.child.stdin.write("\x03");
  expect(await ended).toBe("ECONNRESET");
  await terminal.printed('"clean":true');
});
