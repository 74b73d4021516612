export type { Logger } from "./core/log.js";
export { ping } from "./core/ping.js";
export type {
  Check,
  CheckChange,
  CheckContext,
  Checker,
  CheckPolicy,
  CheckResult,
  Checks,
  Report,
  Status,
} from "./core/types.js";
export { Handler } from "./http/handler.js";
export type { FetchHandler, HandlerOptions, Middleware } from "./http/types.js";
export { createHealth } from "./lifecycle/create-health.js";
export type {
  Health,
  HealthOptions,
  ShutdownController,
  ShutdownHook,
  ShutdownOptions,
} from "./lifecycle/types.js";
