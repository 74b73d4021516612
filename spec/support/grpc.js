import { once } from "node:events";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { service as healthDefinition } from "grpc-health-check";

const toBytes = (text) => Buffer.from(text);
const method = (name, responseStream) => ({
  path: `/test.Work/${name}`,
  requestStream: false,
  responseStream,
  requestSerialize: toBytes,
  requestDeserialize: String,
  responseSerialize: toBytes,
  responseDeserialize: String,
});

/** A service whose messages are plain text, so that it needs no .proto file. */
export const workDefinition = { Do: method("Do", false), Endless: method("Endless", true) };

/** Resolves to the port. */
export function bind(server, port = 0) {
  return promisify(server.bindAsync.bind(server))(
    `127.0.0.1:${port}`,
    grpc.ServerCredentials.createInsecure(),
  );
}

function connect(definition, port, options) {
  const Client = grpc.makeGenericClientConstructor(definition, "Client");
  // With its own pool, each client has its own connection.
  const own = { "grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0 };
  return new Client(`127.0.0.1:${port}`, grpc.credentials.createInsecure(), { ...own, ...options });
}

export function workClient(port, options) {
  const client = connect(workDefinition, port, options);
  return Object.assign(client, { work: () => promisify(client.Do.bind(client))("job") });
}

export function healthClient(port) {
  const client = connect(healthDefinition, port);
  return {
    close: () => client.close(),
    check: async (service = "") => (await promisify(client.Check.bind(client))({ service })).status,
    list: async () => (await promisify(client.List.bind(client))({})).statuses,
    /** `heard` is the statuses so far, and `ended` resolves to the call's status code. */
    watch(service = "") {
      const [call, heard] = [client.Watch({ service }), []];
      call.on("data", ({ status }) => heard.push(status)).on("error", () => {});
      const ended = once(call, "status").then(
        ([{ code }]) => code,
        ({ code }) => code,
      );
      return { heard, ended, cancel: () => call.cancel() };
    },
  };
}
