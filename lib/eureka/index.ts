export { EurekaClient } from "./client.js";
export { EurekaDiscovery } from "./discovery.js";
export { type ReplicaStatus, type ReplicaStatusOptions, replicaStatus } from "./replica-status.js";
export {
  aggregateStatus,
  CallbackBridge,
  EurekaHealthCheckHandler,
  type EurekaHealthCheckOptions,
  type HealthCheckHandler,
  type InstanceStatus,
  toInstanceStatus,
} from "./status.js";
export type {
  DiscoveredInstance,
  EurekaClientOptions,
  EurekaDiscoveryOptions,
  InstanceOptions,
  RegisteredInstance,
} from "./types.js";
