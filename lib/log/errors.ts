import { cutToBytes, inOneLine } from "../support/text.js";
import { maskErrorText } from "./mask.js";

const UNREADABLE = "an error that cannot be read";
const SECRET_FIELD = /pass|pwd|secret|token|auth|key/i;
const FRAME_START = "\n    at ";
const MAX_NESTED_ERRORS = 20;
const MAX_TEXT_BYTES = 2048;
const MAX_STACK_BYTES = 8192;
const MAX_CAUSES = 5;
// Masks shorten a text, so more of it is masked than will be kept.
const MASKED_PER_BYTE_KEPT = 4;

/** Also true for errors of another realm, as under Jest. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || Object.prototype.toString.call(value) === "[object Error]";
}

/** Makes an Error of any thrown value, even one whose getters throw. */
export function toError(thrown: unknown): Error {
  try {
    if (isError(thrown)) return thrown;
    if (typeof thrown === "string") return new Error(thrown);
    return new Error(textOf(thrown));
  } catch {
    return new Error(UNREADABLE);
  }
}

/** Of a thrown object, its message and the fields that a log would keep of an Error. */
function textOf(thrown: unknown): string {
  const { message, error, ...others } = Object(thrown) as Record<string, unknown>;
  if (typeof message !== "string" && String(thrown) !== "[object Object]")
    return `failed with ${String(thrown)}`;
  const fields = plainFieldsOf({ error: (error as Error | undefined)?.message ?? error, ...others });
  const json = JSON.stringify(Object.fromEntries(fields));
  if (typeof message !== "string") return `failed with ${json}`;
  return fields.length > 0 ? `${message} ${json}` : message;
}

/** Fields that hold objects are dropped, since drivers hang their whole configuration, or the AUTH command, on an error. */
function plainFieldsOf(error: object): [string, unknown][] {
  const isPlain = (value: unknown) => ["string", "number", "boolean"].includes(typeof value);
  return Object.entries(error).filter(([key, value]) => isPlain(value) && !SECRET_FIELD.test(key));
}

/** The message of any thrown value, followed by those of its causes: "fetch failed" says nothing by itself. Not masked. */
export function messageOf(thrown: unknown): string {
  try {
    let text = "";
    for (let depth = 0, next = thrown; depth === 0 || (next != null && depth < MAX_CAUSES); depth++) {
      const { message, errors, cause } = toError(next) as AggregateError;
      // Node reports a host that refused on every address as an AggregateError with no message.
      const own =
        message === "" && Array.isArray(errors)
          ? errors.map((each) => toError(each).message).join("; ")
          : message;
      if (!text.includes(own)) text += text ? `: ${own}` : own;
      next = cause;
    }
    return text;
  } catch {
    return UNREADABLE;
  }
}

/** Masks a text, and cuts it to `maxBytes`. */
export function maskAndCut(text: string, maxBytes = MAX_TEXT_BYTES): string {
  // Masking a megabyte would block the event loop. The last word of what is kept goes too, as it may be half a secret.
  const isLong = text.length > maxBytes * MASKED_PER_BYTE_KEPT;
  const kept = isLong ? (/^.*[\s"]/s.exec(text.slice(0, maxBytes * MASKED_PER_BYTE_KEPT))?.[0] ?? "") : text;
  const masked = maskErrorText(kept);
  if (!isLong && Buffer.byteLength(masked) <= maxBytes) return masked;
  const note = `... (cut at ${maxBytes / 1024} KiB)`;
  return cutToBytes(masked, maxBytes - note.length) + note;
}

/** The message of any thrown value with its causes, masked, and at most 2 KiB long. */
export const describeError = (thrown: unknown): string => maskAndCut(messageOf(thrown));

/** A copy that is fit for a log: masked, with its causes in its message, and with no text that could forge a line. */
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
    // As text, since pino would add the message of a `cause` a second time.
    const cause =
      isError(error.cause) && isNew(error.cause)
        ? `\ncaused by: ${redactError(error.cause, seen).stack}`
        : "";
    hide("stack", redactStack(error, copy.message) + cause);
    for (const [key, value] of plainFieldsOf(error)) {
      if (!Object.hasOwn(copy, key) && key !== "cause")
        Object.assign(copy, { [key]: typeof value === "string" ? inOneLine(maskAndCut(value)) : value });
    }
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
