// This runs in the worker, from its text: it can use no import and nothing else of this file.
import type { IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import type { MessagePort } from "node:worker_threads";
import type { CheckNews, RelayedReply, RelayedRequest, WorkerSettings } from "./messages.js";
import type { KnownChecks, replyInStall as ReplyInStall } from "./worker-replies.js";
import type { traceStall as TraceStall } from "./worker-trace.js";

/** Relays each probe to the main thread, and answers it alone if that thread's heartbeats have stopped. */
export function serveProbes(replyInStall: typeof ReplyInStall, traceStall: typeof TraceStall): void {
  const STALL_MS = 500;
  const TICK_MS = 50;
  // If our own timer is this late, the whole process was frozen.
  const FROZEN_MS = 300;

  const threads = process.getBuiltinModule("node:worker_threads");
  const mainThread = threads.parentPort as MessagePort;
  const settings = threads.workerData as WorkerSettings;
  const known: KnownChecks = { liveness: new Map(), startup: new Map() };
  const relayed = new Map<number, ServerResponse>();
  let nextId = 0;

  let lastHeartbeat = 0;
  let lookedAt = performance.now();
  let silentMs = 0;
  let isTraced = false;
  const isStalled = () => {
    const [now, heartbeat] = [performance.now(), Atomics.load(settings.heartbeats, 0)];
    if (heartbeat !== lastHeartbeat) [silentMs, isTraced] = [0, false];
    else silentMs += now - lookedAt > FROZEN_MS ? TICK_MS : now - lookedAt;
    [lookedAt, lastHeartbeat] = [now, heartbeat];
    return silentMs >= STALL_MS;
  };

  const answerAlone = (res: ServerResponse) => {
    const { status, body } = replyInStall(
      settings,
      known,
      res.req.url ?? "/",
      silentMs > settings.maxStallMs,
    );
    res.writeHead(status, {
      "Content-Type": "text/plain; charset=utf-8",
      "Content-Length": Buffer.byteLength(body),
      "Cache-Control": "no-store",
      "X-Content-Type-Options": "nosniff",
    });
    res.end(body);
  };

  const relay = (
    { method, url, httpVersion, headers, rawHeaders, socket }: IncomingMessage,
    res: ServerResponse,
  ) => {
    const { remoteAddress, remotePort, remoteFamily, localAddress, localPort } = socket;
    const request: RelayedRequest = {
      id: nextId++,
      message: { method, url, httpVersion, headers, rawHeaders },
      socket: { remoteAddress, remotePort, remoteFamily, localAddress, localPort },
    };
    relayed.set(request.id, res);
    res.once("close", () => relayed.delete(request.id));
    mainThread.postMessage(request);
  };

  mainThread.on("message", (message: RelayedReply | CheckNews) => {
    if ("id" in message) {
      relayed.get(message.id)?.writeHead(message.status, message.headers).end(message.body);
      relayed.delete(message.id);
    } else if (message.state === "removed") {
      known[message.group].delete(message.name);
    } else {
      known[message.group].set(message.name, message.state);
    }
  });

  setInterval(() => {
    if (!isStalled()) return;
    for (const res of relayed.values()) answerAlone(res);
    relayed.clear();
    if (isTraced || settings.traceAfterMs === false || silentMs < settings.traceAfterMs) return;
    isTraced = true;
    traceStall(Math.round(silentMs));
  }, TICK_MS);

  const server = process
    .getBuiltinModule("node:http")
    .createServer((req, res) => (isStalled() ? answerAlone(res) : relay(req, res)));
  server.listen(settings.port, settings.host, () =>
    mainThread.postMessage((server.address() as AddressInfo).port),
  );
}
