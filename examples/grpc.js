// A gRPC service with probes and a drain. Add your own services to `server` as usual.
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { createHealth } from "kube-healthz";
import { addHealthService } from "kube-healthz/grpc";

const server = new Server();

const health = createHealth();
addHealthService(server, health);
health.gracefulShutdown(server);

server.bindAsync(
  `127.0.0.1:${process.env.PORT || 50051}`,
  ServerCredentials.createInsecure(),
  (error, port) => {
    if (error) throw error;
    console.log(`Listening on 127.0.0.1:${port}`);
  },
);
