import { dirname } from "node:path";
import { protoPath } from "grpc-health-check";
import { expect, onTestFinished, test } from "vitest";
import { node } from "../support/index.js";
import { launch } from "../support/processes.js";
import { withTools } from "../support/real-servers.js";

test("grpcurl, a client in Go, reads the example's health and watches it drain", async () => {
  const service = node(["examples/grpc.js"], { PORT: "0", KUBERNETES_SERVICE_HOST: "127.0.0.1" });
  const [, address] = await service.printed(/Listening on (127.0.0.1:\d+)\n/);
  const grpcurl = (method, request) => {
    const proto = ["-import-path", dirname(protoPath), "-proto", "health.proto"];
    const args = [
      "-plaintext",
      ...proto,
      "-d",
      JSON.stringify(request),
      address,
      `grpc.health.v1.Health/${method}`,
    ];
    const program = launch("grpcurl", args, withTools);
    onTestFinished(() => program.stop());
    return program;
  };
  const output = async (...call) => {
    const program = grpcurl(...call);
    await program.exited;
    return program.output;
  };

  expect(JSON.parse(await output("Check", {}))).toEqual({ status: "SERVING" });
  expect(JSON.parse(await output("List", {})).statuses.liveness).toEqual({ status: "SERVING" });
  expect(await output("Check", { service: "nobody" })).toContain("Code: NotFound");

  const watch = grpcurl("Watch", {});
  await watch.printed("SERVING");
  const exited = service.stop("SIGTERM");
  await watch.printed("NOT_SERVING");
  expect(JSON.parse(await output("Check", { service: "liveness" }))).toEqual({ status: "SERVING" });
  expect([await exited, await watch.exited]).toEqual([0, 0]);
});
