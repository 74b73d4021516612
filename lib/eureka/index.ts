export { CallbackBridge } from "./callback-bridge.js";
export { EurekaClient } from "./client.js";
export { EurekaDiscovery } from "./discovery.js";
export { EurekaHealthCheckHandler, type EurekaHealthCheckOptions } from "./health-check-handler.js";
export { type ReplicaStatus, type ReplicaStatusOptions, replicaStatus } from "./replica-status.js";
export { aggregateStatus, type HealthCheckHandler, type InstanceStatus, toInstanceStatus } from "./status.js";
export type {
  DiscoveredInstance,
  EurekaClientOptions,
  EurekaDiscoveryOptions,
  InstanceOptions,
  RegisteredInstance,
} from "./types.js";
