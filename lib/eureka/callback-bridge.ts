import { callable, optional } from "../support/options.js";
import type { HealthCheckHandler, InstanceStatus } from "./status.js";

type Callback = () => boolean | PromiseLike<boolean>;

/**
 * A boolean callback as a HealthCheckHandler. With no callback, or while the instance is STARTING or
 * OUT_OF_SERVICE, it keeps the current status.
 *
 * @example
 * new CallbackBridge(() => queue.isConnected);
 */
export class CallbackBridge implements HealthCheckHandler {
  readonly #callback: Callback | undefined;

  constructor(callback?: () => boolean | PromiseLike<boolean>) {
    this.#callback = optional(callable<Callback>())(callback, "CallbackBridge callback");
  }

  async getStatus(current: InstanceStatus): Promise<InstanceStatus> {
    const callback = this.#callback;
    if (!callback || current === "STARTING" || current === "OUT_OF_SERVICE") return current;
    return (await callback()) ? "UP" : "DOWN";
  }
}
