import { withDeadline } from "./deadline.js";
import { guarded, redactError } from "./errors.js";
import { fromWinston, type Level, type Logger, loadDefaultLogger } from "./loggers.js";
import { hasMethods, optional, rule } from "./options.js";

const FLUSH_TIMEOUT_MS = 250;

export const loggerRule = optional(
  rule<Logger | false>(
    "false or a pino-compatible logger, with info, warn and error methods",
    (value) => value === false || hasMethods(value, "info", "warn", "error"),
  ),
);

/** The one way to a user's logger: it redacts `err`, and survives a logger that throws. */
export class Log {
  #logger: Logger | undefined;
  #loading: Promise<void> | undefined;

  constructor(logger: Logger | false | undefined) {
    if (logger) this.#logger = "transports" in logger ? fromWinston(logger) : logger;
    else if (logger === undefined) this.#loading = this.#loadDefault();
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
    await this.#loading;
    const logger = this.#logger;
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

  async #loadDefault(): Promise<void> {
    this.#logger = await loadDefaultLogger();
    this.#loading = undefined;
  }

  #write(level: Level, fields: object, message: string): void {
    const write = () =>
      this.#logger?.[level]("err" in fields ? { ...fields, err: redactError(fields.err) } : fields, message);
    guarded(() => (this.#loading ? this.#loading.then(write) : write()));
  }
}
