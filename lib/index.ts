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
  Report,
  Status,
} from "./engine/types.js";
export { type Verdict, verdict } from "./engine/verdict.js";
export { Handler } from "./handler.js";
export type { Health, HealthOptions } from "./health-types.js";
export type { FetchHandler, HandlerOptions, Middleware } from "./serve/types.js";
export type { ShutdownController, ShutdownHook, ShutdownOptions } from "./shutdown/types.js";
export type { Logger } from "./support/loggers.js";
