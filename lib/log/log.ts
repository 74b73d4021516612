import { withDeadline } from "../support/deadline.js";
import { guarded } from "../support/events.js";
import { hasMethods, optional, rule } from "../support/options.js";
import { redactError } from "./errors.js";
import {
  fromNest,
  fromWinston,
  type Level,
  type Logger,
  loadDefaultLogger,
  type NestLogger,
} from "./loggers.js";
import { maskData } from "./mask.js";

const FLUSH_TIMEOUT_MS = 250;

export const loggerRule = optional(
  rule<Logger | NestLogger | false>(
    "false or a pino-compatible logger, with info, warn and error methods",
    (value) =>
      value === false ||
      (hasMethods(value, "warn", "error") && ["info", "log"].some((name) => hasMethods(value, name))),
  ),
);

/** The one way to a user's logger: it masks `err` and `details`, and survives a logger that throws. */
export class Log {
  #logger: Logger | false | undefined;

  /** With no logger, pino is loaded for the first line. It takes 20 ms and 6 MB, and a healthy process may never log. */
  constructor(logger: Logger | NestLogger | false | undefined) {
    if (logger && !("info" in logger)) this.#logger = fromNest(logger);
    else this.#logger = logger && "transports" in logger ? fromWinston(logger) : logger;
  }

  info(fields: object, message: string): void {
    this.#write("info", fields, message);
  }

  warn(fields: object, message: string): void {
    this.#write("warn", fields, message);
  }

  error(fields: object, message: string): void {
    this.#write("error", fields, message);
  }

  /** Logs a failure as a warning and a recovery as information. A first result that is good is not logged. */
  change(subject: string, fields: object, error: Error | string | undefined, isFirst: boolean): void {
    if (error !== undefined) this.warn({ ...fields, err: error }, `${subject} failed`);
    else if (!isFirst) this.info(fields, `${subject} recovered`);
  }

  /** Resolves when the lines so far are written, or after 250 ms if the logger is stuck. */
  async flush(): Promise<void> {
    const logger = this.#logger || undefined;
    if (!logger?.flush) return;
    const flushed = () =>
      new Promise<void>((done) =>
        guarded(
          () => logger.flush?.(done),
          () => done(),
        ),
      );
    await withDeadline(FLUSH_TIMEOUT_MS, flushed).catch(() => {});
  }

  /** For a process that is exiting, and will run no more callbacks. */
  flushNow(): void {
    guarded(() => (this.#logger || undefined)?.flush?.(() => {}));
  }

  #write(level: Level, fields: object, message: string): void {
    this.#logger ??= loadDefaultLogger();
    const logger = this.#logger;
    if (!logger) return;
    guarded(() => {
      const details = "details" in fields && { details: maskData(fields.details) };
      const err = "err" in fields && { err: redactError(fields.err) };
      return logger[level]({ ...fields, ...details, ...err }, message);
    });
  }
}
