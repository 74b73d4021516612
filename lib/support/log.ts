import { withDeadline } from "./deadline.js";
import { guarded, redactError } from "./errors.js";
import { optional, rule } from "./options.js";

/** The part of a pino logger that this package uses. */
export interface Logger {
  info(fields: object, message: string): unknown;
  warn(fields: object, message: string): unknown;
  error(fields: object, message: string): unknown;
  /** Called before the process exits. */
  flush?(done: () => void): unknown;
}

const LEVELS = ["info", "warn", "error"] as const;
const FLUSH_TIMEOUT_MS = 250;

export const loggerRule = optional(
  rule<Logger | false>(
    "false or a pino-compatible logger, with info, warn and error methods",
    (value) =>
      value === false || LEVELS.every((level) => typeof (value as Logger | null)?.[level] === "function"),
  ),
);

/** The one way to a user's logger: it redacts `err`, and survives a logger that throws. */
export class Log implements Logger {
  #logger: Logger | undefined;
  #loading: Promise<void> | undefined;

  constructor(logger: Logger | false | undefined) {
    if (logger === undefined) this.#loading = this.#loadPino();
    else if (logger) this.#logger = logger;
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

  /** A failure is a warning and a recovery is news. A first result that is good is neither. */
  change(subject: string, fields: object, error: Error | string | undefined, isFirst: boolean): void {
    if (error !== undefined) this.warn({ ...fields, err: error }, `${subject} failed`);
    else if (!isFirst) this.info(fields, `${subject} recovered`);
  }

  /** Resolves when the lines so far are written, or the logger has had its chance. */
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

  async #loadPino(): Promise<void> {
    try {
      const { default: pino } = await import("pino");
      this.#logger = pino({ name: "kube-healthz" });
    } catch (error) {
      process.emitWarning(`kube-healthz cannot log, as pino did not load: ${redactError(error).message}`);
    }
    this.#loading = undefined;
  }

  #write(level: (typeof LEVELS)[number], fields: object, message: string): void {
    const write = () =>
      this.#logger?.[level]("err" in fields ? { ...fields, err: redactError(fields.err) } : fields, message);
    guarded(() => (this.#loading ? this.#loading.then(write) : write()));
  }
}
