// Real clients for `repeatCalls`. None retries, except where its protocol says that it may.
import { once } from "node:events";
import http2 from "node:http2";
import { text } from "node:stream/consumers";
import { EventSource } from "eventsource";
import { io } from "socket.io-client";
import { WebSocket } from "ws";
import { workClient } from "./grpc.js";

const GOING_AWAY = 1001;

/** Four streams at a time on one session, and a new session after GOAWAY. */
export function http2Client(origin) {
  let session;
  const request = async () => {
    if (!session || session.closed || session.destroyed)
      session = http2.connect(origin).on("error", () => {});
    const stream = session.request({ ":method": "POST" }).end("job");
    const body = await text(stream).catch(() => "");
    if (stream.rstCode === http2.constants.NGHTTP2_REFUSED_STREAM) return request();
    if (body === "") throw new Error(`a stream was cut, with code ${stream.rstCode}`);
    return body;
  };
  const call = async () => (await Promise.all([request(), request(), request(), request()]))[0];
  return { call, close: () => session?.close() };
}

export function grpcClient(port, options) {
  const client = workClient(port, options);
  return { call: client.work, close: () => client.close() };
}

/** Connects again after "going away", and fails on any other close. */
export function webSocketClient(port) {
  let socket;
  let closeCode;
  let wake = () => {};
  const connect = async () => {
    const opening = new WebSocket(`ws://127.0.0.1:${port}`).on("error", () => {});
    await once(opening, "open");
    closeCode = undefined;
    opening.on("message", (bytes) => wake(new TextDecoder().decode(bytes)));
    return opening.on("close", (code) => {
      closeCode = code;
      wake();
    });
  };
  const call = async () => {
    socket ??= await connect();
    const answer = await new Promise((resolve) => {
      wake = resolve;
      if (closeCode) resolve();
      else socket.send("job");
    });
    if (answer) return answer;
    socket = undefined;
    if (closeCode !== GOING_AWAY) throw new Error(`close code ${closeCode}`);
    return call();
  };
  return { call, close: () => socket?.terminate() };
}

/** It never connects by hand: socket.io must do that by itself. */
export function socketIoClient(port, transport) {
  const options = { transports: [transport], forceNew: true, reconnectionDelay: 50 };
  const socket = io(`http://127.0.0.1:${port}`, options);
  // A message that is in flight at the close gets no answer.
  const call = () => socket.emitWithAck("work").catch(call);
  return { call, close: () => socket.disconnect() };
}

export function eventStreamClient(port) {
  const source = new EventSource(`http://127.0.0.1:${port}/events`);
  return { call: async () => (await once(source, "message"))[0].data, close: () => source.close() };
}
