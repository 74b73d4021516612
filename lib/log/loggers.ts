import { guarded } from "../support/events.js";

/** The part of a pino logger that this package uses. A winston logger is recognised too. */
export interface Logger {
  info(fields: object, message: string): unknown;
  warn(fields: object, message: string): unknown;
  error(fields: object, message: string): unknown;
  /** Called before the process exits. */
  flush?(done: () => void): unknown;
}

/** The part of a NestJS logger that this package uses. */
export interface NestLogger {
  log(message: string): unknown;
  warn(message: string): unknown;
  error(message: string): unknown;
}

export type Level = "info" | "warn" | "error";

type Fields = { check?: string; err?: { message: string } };

/** The path of the running bundle, which the build fills in for each module format. */
declare const OWN_FILE: string | undefined;

const NAME = "kube-healthz";
const PINO_LEVELS = { info: 30, warn: 40, error: 50 };
const MAX_UNWRITTEN_BYTES = 2 ** 20;

/** pino on standard output. It loads synchronously, since the process may exit right after its first line. */
export function loadDefaultLogger(): Logger {
  try {
    const load = process.getBuiltinModule("node:module").createRequire(OWN_FILE as string);
    return load("pino")({ name: NAME }, standardOutput);
  } catch {
    // A service's bundler has moved this code away from node_modules.
    return plainLogger();
  }
}

/** Writes pino's lines without pino, for where that cannot be loaded. */
export function plainLogger(write = (line: string) => standardOutput.write(line)): Logger {
  const hostname = process.getBuiltinModule("node:os").hostname();
  const logger = loggerFrom((level, fields, msg) => {
    const common = { level: PINO_LEVELS[level], time: Date.now(), pid: process.pid, hostname, name: NAME };
    write(`${JSON.stringify({ ...common, ...fields, msg })}\n`);
  });
  return { ...logger, flush: (done) => standardOutput.flush(done) };
}

/** The logger of a preload. Undefined stands for pino. */
export function preloadLogger({ onlyDrains }: { onlyDrains: boolean }): Logger | undefined {
  // A parent that reads its worker's output may crash on a line that it does not know, as Prism does.
  const isReadByParent =
    process.send && guarded(() => process.getBuiltinModule("node:fs").fstatSync(1).isSocket());
  if (isReadByParent) return plainLogger((line) => console.error(line.trimEnd()));
  return onlyDrains ? plainLogger() : undefined;
}

/** Nest takes a second argument for a context or a stack, so everything goes into one line. */
export function fromNest(nest: NestLogger): Logger {
  return loggerFrom((level, { err, ...fields }, message) => {
    const pairs = Object.entries({ ...fields, error: err?.message }).filter(
      ([, value]) => value !== undefined,
    );
    const line = [message, ...pairs.map(([key, value]) => `${key}=${JSON.stringify(value)}`)].join(" ");
    return nest[level === "info" ? "log" : level](line);
  });
}

/** winston takes the message first, and many of its formats print nothing else. */
export function fromWinston(logger: Logger): Logger {
  const winston = logger as unknown as Record<Level, (message: string, fields: object) => unknown>;
  return loggerFrom((level, fields, message) =>
    winston[level]([message, fields.check, fields.err?.message].filter(Boolean).join(": "), fields),
  );
}

/** A logger that hands `write` an `err` as pino would show it: `JSON.stringify` drops an Error's message. */
function loggerFrom(write: (level: Level, fields: Fields, message: string) => unknown): Logger {
  const plain = (err: { message: string; stack?: string }) => ({
    type: err.constructor.name,
    ...err,
    message: err.message,
    stack: err.stack,
  });
  const at = (level: Level) => (fields: Fields, message: string) =>
    write(level, fields.err ? { ...fields, err: plain(fields.err) } : fields, message);
  return { info: at("info"), warn: at("warn"), error: at("error") };
}

// pino's own destination retries without end on a full disk or pipe, which freezes the process.
const standardOutput = {
  write(line: string): void {
    // If nobody reads the pipe, losing lines is better than running out of memory.
    if (process.stdout.writableLength < MAX_UNWRITTEN_BYTES) process.stdout.write(line, ignoreWriteError);
  },
  flush(done: () => void): void {
    if (process.stdout.writableLength > 0) process.stdout.write("", () => done());
    else done();
  },
};

// The stream emits the error right after this callback, and an error with no listener ends the process.
function ignoreWriteError(error?: Error | null): void {
  if (error && process.stdout.listenerCount("error") === 0) process.stdout.once("error", () => {});
}
