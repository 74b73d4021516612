import { maskErrorText } from "./mask.js";
import { cutToBytes, inOneLine, withoutNumbers } from "./text.js";

const UNREADABLE = "an error that cannot be read";
const SECRET_FIELD = /pass|pwd|secret|token|auth|key/i;
const FRAME_START = "\n    at ";
const MAX_NESTED_ERRORS = 20;
const MAX_TEXT_BYTES = 2048;
const MAX_STACK_BYTES = 8192;
const ERROR_CHANGE_EVERY_MS = 60_000;

/** Also true for errors of another realm, as under Jest. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || Object.prototype.toString.call(value) === "[object Error]";
}

/** Makes an Error of any thrown value, even one whose getters throw. */
export function toError(thrown: unknown): Error {
  try {
    if (isError(thrown)) return thrown;
    if (typeof thrown === "string") return new Error(thrown);
    const message = (thrown as { message?: unknown } | null | undefined)?.message;
    return new Error(typeof message === "string" ? message : `failed with ${String(thrown)}`);
  } catch {
    return new Error(UNREADABLE);
  }
}

/** Masks first, since a cut could leave half a secret in a form that is no longer recognised. */
export function maskAndCut(text: string, maxBytes = MAX_TEXT_BYTES): string {
  const masked = maskErrorText(text);
  if (Buffer.byteLength(masked) <= maxBytes) return masked;
  const note = `... (cut at ${maxBytes / 1024} KiB)`;
  return cutToBytes(masked, maxBytes - note.length) + note;
}

/** The message of any thrown value, with secrets masked, and at most 2 KiB long. */
export function describeError(thrown: unknown): string {
  try {
    const { message, errors } = toError(thrown) as AggregateError;
    // Node reports a host that refused on every address as an AggregateError with no message.
    const text =
      message === "" && Array.isArray(errors) ? errors.map((e) => toError(e).message).join("; ") : message;
    return maskAndCut(text);
  } catch {
    return UNREADABLE;
  }
}

/** Follows the errors of one outage, and says when one differs enough from the last to be told. */
export class ErrorChanges {
  #told: Error;
  #quietUntil = 0;

  constructor(first: Error) {
    this.#told = first;
  }

  /** The first change is news at once, and later ones once a minute. */
  isNews(error: Error): boolean {
    if (error === this.#told || performance.now() < this.#quietUntil) return false;
    if (withoutNumbers(describeError(error)) === withoutNumbers(describeError(this.#told))) return false;
    this.#told = error;
    this.#quietUntil = performance.now() + ERROR_CHANGE_EVERY_MS;
    return true;
  }
}

/**
 * A copy that is fit for a log. Fields that hold objects are dropped, since drivers hang their
 * whole configuration, or the AUTH command itself, on an error. No text in it can forge a line.
 */
export function redactError(thrown: unknown, seen = new Set<unknown>()): Error {
  const copy = new Error(inOneLine(describeError(thrown)));
  const hide = (key: string, value: unknown) =>
    Object.defineProperty(copy, key, { value, writable: true, configurable: true });
  const isNew = (nested: unknown) =>
    nested !== undefined && !seen.has(nested) && seen.size < MAX_NESTED_ERRORS;
  seen.add(thrown);
  try {
    const error = toError(thrown) as AggregateError;
    hide("name", inOneLine(maskAndCut(error.name)));
    // pino logs the constructor's name as `type`.
    hide("constructor", error.constructor);
    hide("stack", redactStack(error, copy.message));
    for (const [key, value] of Object.entries(error)) {
      if (Object.hasOwn(copy, key) || SECRET_FIELD.test(key)) continue;
      if (typeof value === "string") Object.assign(copy, { [key]: inOneLine(maskAndCut(value)) });
      if (typeof value === "number" || typeof value === "boolean") Object.assign(copy, { [key]: value });
    }
    if (isNew(error.cause)) hide("cause", redactError(error.cause, seen));
    if (Array.isArray(error.errors)) {
      hide(
        "errors",
        error.errors.flatMap((nested) => (isNew(nested) ? [redactError(nested, seen)] : [])),
      );
    }
  } catch {
    // A getter threw; what was copied before it will do.
  }
  return copy;
}

/** A stack repeats the message. Cutting the two apart keeps the frames behind a long one. */
function redactStack({ stack = "", message }: Error, redactedMessage: string): string {
  const start = message ? stack.indexOf(message) : -1;
  const redact = (text: string) =>
    maskAndCut(text, MAX_STACK_BYTES).split(FRAME_START).map(inOneLine).join(FRAME_START);
  if (start < 0) return redact(stack);
  const head = stack.slice(0, start);
  const frames = stack.slice(start + message.length);
  return redact(head) + redactedMessage + redact(frames);
}

/** Runs a user's callback so that neither a throw nor a rejection escapes. */
export function guarded<T>(callback: () => T, onError: (error: unknown) => void = () => {}): T | undefined {
  try {
    const value = callback();
    Promise.resolve(value).catch(onError);
    return value;
  } catch (error) {
    onError(error);
    return undefined;
  }
}
