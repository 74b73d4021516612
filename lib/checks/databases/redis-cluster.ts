import type { Checker } from "../../index.js";
import { settlesWithin, unlessAborted } from "../../support/deadline.js";
import { hasMethods } from "../../support/options.js";
import { MAX_OUT } from "../restraint.js";

interface IoredisNode {
  readonly status: string;
  readonly options: { readonly host?: string; readonly port?: number };
  cluster(subcommand: "INFO"): Promise<unknown>;
}

interface IoredisCluster extends IoredisNode {
  nodes(role: "all"): IoredisNode[];
}

interface NodeRedisClient {
  readonly isReady?: boolean;
  sendCommand(command: string[]): Promise<unknown>;
}

interface NodeRedisNode {
  readonly address: string;
  readonly client?: NodeRedisClient;
}

interface NodeRedisCluster {
  readonly masters: readonly NodeRedisNode[];
  nodeClient(node: NodeRedisNode): NodeRedisClient | Promise<NodeRedisClient>;
}

/** A cluster client of ioredis or redis. */
export type RedisCluster = { nodes(role: "all"): unknown[] } | { nodeClient(node: never): unknown };

interface Node {
  readonly address: string;
  readonly isConnected: boolean;
  readonly info: () => Promise<unknown>;
}

// A node that has not answered by then may be frozen, so another is asked as well.
const ASK_ANOTHER_AFTER_MS = 200;
// The node serves other commands, but not this one. Any other error, such as that of `maxclients`, fails them too.
const REFUSAL = /^(NOPERM |ERR .*(unknown (sub)?command|not allowed|not supported|unsupported|disabled))/i;

export function isRedisCluster(client: unknown): client is RedisCluster {
  return (
    hasMethods(client, "nodes", "refreshSlotsCache") || hasMethods(client, "nodeClient", "getRandomNode")
  );
}

/**
 * Fails when the cluster says that it is down. PING would not do: a live node answers it while the
 * cluster refuses every key, and a dead one does not while the other keys work.
 */
export function redisClusterCheck(cluster: RedisCluster): Checker {
  /** The addresses of the nodes that owe us an answer. */
  const owing = new Set<string>();
  let lastToAnswer: string | undefined;
  const ask = async ({ address, info }: Node) => {
    owing.add(address);
    try {
      const reply = await info().catch((error: Error) =>
        REFUSAL.test(error.message) ? "" : Promise.reject(error),
      );
      lastToAnswer = address;
      return String(reply);
    } finally {
      owing.delete(address);
    }
  };

  return async ({ signal }) => {
    const rank = ({ address, isConnected }: Node) =>
      Number(isConnected) * 2 + Number(address === lastToAnswer);
    const asked: Promise<string>[] = [];
    let hasAnswer = false;
    for (const node of nodesOf(cluster).sort((a, b) => rank(b) - rank(a))) {
      if (hasAnswer || signal.aborted || owing.size >= MAX_OUT) break;
      if (owing.has(node.address)) continue;
      const answer = ask(node);
      asked.push(answer);
      const noted = answer.then(() => {
        hasAnswer = true;
      });
      await settlesWithin(ASK_ANOTHER_AFTER_MS, noted);
    }
    if (asked.length === 0) throw new Error("no node of the cluster is connected and answering");
    const first = Promise.any(asked).catch(({ errors }: AggregateError) => Promise.reject(errors[0]));
    if (/^cluster_state:fail/m.test(await unlessAborted(first, signal)))
      throw new Error("the cluster says that it is down");
  };
}

/** Leaves out a node that is reconnecting. A command would wait in its queue, for ever if the node is gone. */
function nodesOf(cluster: RedisCluster): Node[] {
  if ("nodeClient" in cluster) {
    const client = cluster as NodeRedisCluster;
    return client.masters
      .filter((node) => !node.client || node.client.isReady)
      .map((node) => ({
        address: node.address,
        isConnected: node.client !== undefined,
        info: async () => (await client.nodeClient(node)).sendCommand(["CLUSTER", "INFO"]),
      }));
  }
  const client = cluster as IoredisCluster;
  // "wait" is a connection that opens at its first command. With `lazyConnect`, that holds for the whole cluster.
  return (client.status === "wait" ? [client] : client.nodes("all"))
    .filter(({ status }) => status === "ready" || status === "wait")
    .map((node) => ({
      address: `${node.options.host}:${node.options.port}`,
      isConnected: node.status === "ready",
      info: () => node.cluster("INFO"),
    }));
}
