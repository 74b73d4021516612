import type { GrpcServer } from "../types.js";
import type { Drain } from "./drain.js";

interface GrpcInternals {
  http2Servers?: Map<unknown, { sessions?: Iterable<{ destroy(): void }> }>;
}

/** `tryShutdown` sends GOAWAY and waits for the calls in flight. Clients retry a call that crossed it. */
export function drainGrpc(server: GrpcServer): Drain {
  let isEmpty = false;
  return {
    async close() {
      await new Promise((resolve) => server.tryShutdown(resolve));
      isEmpty = true;
    },

    cutOff(count) {
      if (isEmpty) return;
      count.grpcServers++;
      server.forceShutdown();
      // With channelz off, `forceShutdown` misses the sessions, and there is no public way to reach them.
      for (const { sessions = [] } of (server as GrpcInternals).http2Servers?.values() ?? []) {
        for (const session of sessions) session.destroy();
      }
    },
  };
}
