import { withDeadline } from "./deadline.js";
import { guarded, redactError } from "./errors.js";
import {
  fromNest,
  fromWinston,
  type Level,
  type Logger,
  loadDefaultLogger,
  type NestLogger,
  plainLogger,
} from "./loggers.js";
import { hasMethods, optional, rule } from "./options.js";

const FLUSH_TIMEOUT_MS = 250;

export const loggerRule = optional(
  rule<Logger | NestLogger | false>(
    "false or a pino-compatible logger, with info, warn and error methods",
    (value) =>
      value === false ||
      (hasMethods(value, "warn", "error") && ["info", "log"].some((name) => hasMethods(value, name))),
  ),
);

/** The one way to a user's logger: it redacts `err`, and survives a logger that throws. */
export class Log {
  #logger: Logger | undefined;
  #loading: Promise<void> | undefined;
  /** The lines that wait for the default logger. Undefined once there is a logger, or if there is to be none. */
  #waiting: ((logger: Logger) => unknown)[] | undefined;

  /** `createHealth` gives its own log to each of its Handlers. */
  static of(logger: Logger | NestLogger | false | undefined): Log {
    return logger instanceof Log ? logger : new Log(logger);
  }

  /** A lazy log loads the default logger only at `load()`, or for its first line. */
  constructor(logger: Logger | NestLogger | false | undefined, isLazy = false) {
    if (logger === undefined) this.#waiting = [];
    else if (logger && !("info" in logger)) this.#logger = fromNest(logger);
    else if (logger) this.#logger = "transports" in logger ? fromWinston(logger) : logger;
    if (!isLazy) this.load();
  }

  load(): void {
    if (this.#waiting) this.#loading ??= loadDefaultLogger().then((logger) => this.#use(logger));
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

  /** For a process that is exiting, and will run no more callbacks. */
  flushNow(): void {
    if (this.#waiting) this.#use(plainLogger());
    guarded(() => this.#logger?.flush?.(() => {}));
  }

  #use(logger: Logger): void {
    const waiting = this.#waiting ?? [];
    this.#logger = logger;
    this.#waiting = undefined;
    for (const write of waiting) guarded(() => write(logger));
  }

  #write(level: Level, fields: object, message: string): void {
    const write = (logger: Logger) =>
      logger[level]("err" in fields ? { ...fields, err: redactError(fields.err) } : fields, message);
    guarded(() => (this.#logger ? write(this.#logger) : this.#waiting?.push(write)));
    this.load();
  }
}
