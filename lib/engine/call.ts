import type { IncomingMessage } from "node:http";
import { setDeadline, timeoutError } from "../support/deadline.js";
import { toError } from "../support/errors.js";
import type { CheckContext, Checker } from "./types.js";
import { failureIn } from "./verdict.js";

/** Makes its AbortController only when asked: that costs more than all the rest of a call. */
class Context implements CheckContext {
  declare readonly req?: IncomingMessage;
  #controller: AbortController | undefined;

  constructor(req: IncomingMessage | undefined) {
    if (req) this.req = req;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  static abort(context: Context, reason: Error): void {
    context.#controller ??= new AbortController();
    context.#controller.abort(reason);
  }
}

export interface CallerOwner {
  /** Once for each call, when it settles or at its deadline. Never synchronously. */
  callEnded(error: Error | undefined, durationMs: number | undefined, abandoned: boolean): void;
  /** An abandoned call has settled after all. */
  lateCallSettled(): void;
}

/**
 * Calls a checker, one call at a time. It is reused, to spare each call its callbacks, until a call
 * times out: then the owner takes a new one, and the late result comes here, where it is ignored.
 */
export class Caller {
  readonly #checker: Checker;
  readonly #owner: CallerOwner;
  readonly #onValue = (value: unknown) => this.#settle(failureIn(value));
  readonly #onThrow = (thrown: unknown) => this.#settle(toError(thrown));
  #context: Context | undefined;
  #startedAt: number | undefined;
  #cancelDeadline: (() => void) | undefined;
  #abandoned = false;

  constructor(checker: Checker, owner: CallerOwner) {
    this.#checker = checker;
    this.#owner = owner;
  }

  get isBusy(): boolean {
    return this.#context !== undefined;
  }

  /** Reading the clock twice costs as much as a trivial check, so a quick call is timed only on request. */
  start(req: IncomingMessage | undefined, timed: boolean): void {
    const checker = this.#checker;
    this.#context = new Context(req);
    this.#startedAt = timed ? performance.now() : undefined;
    try {
      Promise.resolve(checker(this.#context)).then(this.#onValue, this.#onThrow);
    } catch (thrown) {
      Promise.reject(thrown).catch(this.#onThrow);
    }
  }

  /** Apart from `start`, so that a call which settles straight away never pays for a timer. */
  armDeadline(timeoutMs: number, keepsProcessAlive: boolean): void {
    const context = this.#context;
    if (!context || this.#cancelDeadline) return;
    this.#startedAt ??= performance.now();
    this.#cancelDeadline = setDeadline(timeoutMs, () => this.#abandon(context, timeoutMs), keepsProcessAlive);
  }

  #settle(error: Error | undefined): void {
    this.#cancelDeadline?.();
    this.#cancelDeadline = undefined;
    if (this.#abandoned) this.#owner.lateCallSettled();
    else this.#end(error);
  }

  #abandon(context: Context, timeoutMs: number): void {
    const error = timeoutError(timeoutMs);
    this.#abandoned = true;
    Context.abort(context, error);
    this.#end(error);
  }

  #end(error: Error | undefined): void {
    const durationMs = this.#startedAt === undefined ? undefined : performance.now() - this.#startedAt;
    this.#context = undefined;
    this.#owner.callEnded(error, durationMs, this.#abandoned);
  }
}
