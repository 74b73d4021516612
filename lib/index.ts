export type { Health, HealthOptions } from "./create-health.js";
export { createHealth } from "./create-health.js";
export { ping } from "./engine/definition.js";
export type {
  Check,
  CheckChange,
  CheckContext,
  Checker,
  CheckPolicy,
  CheckResult,
  Checks,
  HandlerEvents,
  Report,
  Status,
} from "./engine/types.js";
export { type Verdict, verdict } from "./engine/verdict.js";
export { Handler } from "./handler.js";
export type { Logger, NestLogger } from "./log/loggers.js";
export type { FetchHandler, HandlerOptions, Middleware, ServiceInfo } from "./serve/types.js";
export type {
  AdoptOptions,
  DrainableServer,
  ShutdownController,
  ShutdownHook,
  ShutdownOptions,
} from "./shutdown/types.js";
