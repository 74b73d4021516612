// The worker thread. It relays each probe to the main thread, and answers alone when that cannot.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { headersOf } from "../../serve/reply.js";
import type { CheckNews, RelayedReply, RelayedRequest, WorkerSettings } from "../messages.js";
import { KnownChecks } from "./known-checks.js";
import { Stalls, TICK_MS } from "./stalls.js";

// The kubelet waits 1 s.
const ANSWER_LIVENESS_ALONE_AFTER_MS = 700;

const mainThread = parentPort as MessagePort;
const settings = workerData as WorkerSettings;
const known = new KnownChecks(settings);
const stalls = new Stalls(settings);
const relayed = new Map<number, { res: ServerResponse; since: number; blockCount: number }>();
let nextId = 0;

const urlOf = (res: ServerResponse) => res.req.url ?? "/";

function send(res: ServerResponse, { status, headers, body }: Omit<RelayedReply, "id">): void {
  if (known.isLiveness(urlOf(res))) stalls.livenessAnswered(status === 200);
  res.writeHead(status, headers).end(body);
}

function answerAlone(res: ServerResponse): void {
  const reply = known.replyTo(urlOf(res), stalls.isTooLong);
  send(res, { ...reply, headers: headersOf(reply) });
}

function relay(
  { method, url, httpVersion, headers, rawHeaders, socket }: IncomingMessage,
  res: ServerResponse,
) {
  const { remoteAddress, remotePort, remoteFamily, localAddress, localPort } = socket;
  const request: RelayedRequest = {
    id: nextId++,
    message: { method, url, httpVersion, headers, rawHeaders },
    socket: { remoteAddress, remotePort, remoteFamily, localAddress, localPort },
  };
  relayed.set(request.id, { res, since: performance.now(), blockCount: stalls.blockCount });
  res.once("close", () => relayed.delete(request.id));
  mainThread.postMessage(request);
}

mainThread.on("message", (message: RelayedReply | CheckNews) => {
  if (!("id" in message)) return known.learn(message);
  const waiting = relayed.get(message.id);
  relayed.delete(message.id);
  if (waiting) send(waiting.res, message);
});

setInterval(() => {
  const isStalled = stalls.look();
  for (const [id, { res, since, blockCount }] of relayed) {
    // Short blocks, one after another, are no stall. But a check that needs several turns of the loop would miss
    // the kubelet's deadline, and a busy process would be restarted.
    const isOverdueForBlocks =
      performance.now() - since >= ANSWER_LIVENESS_ALONE_AFTER_MS &&
      (stalls.isBlocked || stalls.blockCount !== blockCount) &&
      known.isLiveness(urlOf(res)) &&
      known.replyTo(urlOf(res), false).status === 200;
    if (!isStalled && !isOverdueForBlocks) continue;
    relayed.delete(id);
    answerAlone(res);
  }
}, TICK_MS);

const server = createServer((req, res) => (stalls.look() ? answerAlone(res) : relay(req, res)));
server.listen(settings.port, settings.host, () =>
  mainThread.postMessage((server.address() as AddressInfo).port),
);
