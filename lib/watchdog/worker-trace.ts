// This runs in the worker, from its text: it can use no import and nothing else of this file.
import type { Debugger, Session } from "node:inspector";

/** Writes one line to standard error, with the main thread's stack if it can be had. It opens no port. */
export function traceStall(stalledMs: number): void {
  // In a native call, such as `execSync`, the main thread never pauses.
  const PAUSE_WAIT_MS = 1000;
  const MAX_FRAMES = 20;
  const PINO_ERROR = 50;

  let session: Session | undefined;
  const report = (stack?: string) => {
    clearTimeout(timer);
    // This also resumes the main thread, and withdraws a pause that has not happened yet.
    session?.disconnect();
    const hostname = process.getBuiltinModule("node:os").hostname();
    const common = { level: PINO_ERROR, time: Date.now(), pid: process.pid, hostname, name: "kube-healthz" };
    const line = JSON.stringify({ ...common, stalledMs, stack, msg: "the event loop is blocked" });
    try {
      // A worker's `process.stderr` goes through the main thread, as the application's logger does.
      process.getBuiltinModule("node:fs").writeSync(2, `${line}\n`);
    } catch {
      // Standard error is full or closed. The probes matter more.
    }
  };
  const timer = setTimeout(report, PAUSE_WAIT_MS);

  const scriptUrls = new Map<string, string>();
  const describe = ({
    functionName,
    location: { scriptId, lineNumber, columnNumber = 0 },
  }: Debugger.CallFrame) =>
    `at ${functionName || "<anonymous>"} (${scriptUrls.get(scriptId)}:${lineNumber + 1}:${columnNumber + 1})`;
  try {
    session = new (process.getBuiltinModule("node:inspector").Session)();
    session.connectToMainThread();
    session.on("Debugger.scriptParsed", ({ params }) => scriptUrls.set(params.scriptId, params.url));
    session.once("Debugger.paused", ({ params }) => {
      session?.post("Debugger.resume");
      report(params.callFrames.slice(0, MAX_FRAMES).map(describe).join("\n"));
    });
    session.post("Debugger.enable");
    session.post("Debugger.pause");
  } catch {
    // This build of Node has no inspector, or its permission model forbids it.
    report();
  }
}
