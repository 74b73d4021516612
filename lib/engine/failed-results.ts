// The ways in which drivers, HTTP clients and other health libraries say "failed" without throwing.
import { guarded, isError, toError } from "../support/errors.js";
import { hasMethods, isPlainObject } from "../support/options.js";

const FAILURE_WORD = /^(down|fail|failed|error|unhealthy|out_of_service|red|not_serving)$/i;
const MAX_ITEMS_READ = 100;
// Enough for the body of a reply in a settled promise in a list.
const MAX_DEPTH = 3;

type Fields = Record<string | symbol, unknown>;

const isObject = (value: unknown): value is Fields => typeof value === "object" && value !== null;
const isFailureWord = (value: unknown) => typeof value === "string" && FAILURE_WORD.test(value);
const isErrorStatus = (value: unknown) => typeof value === "number" && value >= 400 && value <= 599;
/** A row of a table. Its `status` is that of an order or a job, and says nothing of the database. */
const isRecord = (value: unknown) => isObject(value) && ("id" in value || "_id" in value);
// By its tag: `instanceof` would load Node's fetch, and miss the Response of any other.
const isResponse = (value: unknown): value is Response =>
  isObject(value) && value[Symbol.toStringTag] === "Response";

/** Says which part of a checker's result means that it failed. Undefined if none does. It also frees a reply's connection. */
export function failureIn(value: unknown, depth = 0): string | undefined {
  if (depth > MAX_DEPTH) return undefined;
  if (value === false || isFailureWord(value)) return JSON.stringify(value);
  if (!isObject(value)) return undefined;
  if (isError(value)) return value.message;
  if (Array.isArray(value)) return isRecord(value[0]) ? undefined : failureInList(value, depth + 1);
  discardBody(value);
  if (isResponse(value)) return value.ok ? undefined : `HTTP status ${value.status}`;
  if (isRecord(value) && !isMessage(value)) return undefined;
  // A getter may throw, as those of some clients do. That is no sign of a failure.
  return guarded(() => failureInFields(value) ?? failureInContent(value, depth + 1));
}

function failureInFields(value: Fields): string | undefined {
  const { status, error } = value;
  const field =
    ["ok", "healthy", "success"].find((name) => value[name] === false || value[name] === 0) ??
    (isFailureWord(status) ? "status" : ["status", "statusCode"].find((name) => isErrorStatus(value[name])));
  if (field) return `${field}: ${JSON.stringify(value[field])}`;
  if (isError(error) || (isObject(error) && typeof error.message === "string" && error.message !== ""))
    return `error: ${toError(error).message}`;

  // NestJS's form: { db: { status: "down" } }.
  const parts = isPlainObject(value) ? Object.entries(value) : [];
  if (!parts.every(([, part]) => isObject(part) && "status" in part)) return undefined;
  for (const [name, part] of parts as [string, Fields][]) {
    if (!isRecord(part) && (isFailureWord(part.status) || isErrorStatus(part.status)))
      return `${name}.status: ${JSON.stringify(part.status)}`;
  }
  return undefined;
}

/** What a settled promise or a client's reply holds. */
function failureInContent(value: Fields, depth: number): string | undefined {
  // A row with a status of "rejected" has other fields too.
  if (value.status === "rejected" && "reason" in value && Object.keys(value).length === 2)
    return toError(value.reason).message;
  if (value.status === "fulfilled") return failureIn(value.value, depth);
  for (const field of ["body", "data"]) {
    const reason = failureIn(value[field], depth);
    if (reason !== undefined) return `${field} with ${reason}`;
  }
  return undefined;
}

/** Every item is read, also behind one that failed, so that each reply's connection is freed. */
function failureInList(list: readonly unknown[], depth: number): string | undefined {
  const reasons = list.slice(0, MAX_ITEMS_READ).map((item) => failureIn(item, depth));
  const index = reasons.findIndex((reason) => reason !== undefined);
  return index < 0 ? undefined : `a list whose item ${index} failed: ${reasons[index]}`;
}

function isMessage(value: Fields): boolean {
  return typeof value.statusCode === "number" && hasMethods(value, "pipe", "destroy");
}

/** An unread body holds its connection, at best until the next garbage collection. */
function discardBody(reply: Fields): void {
  void guarded(() => {
    const body = (isMessage(reply) ? reply : reply.body) as { cancel?(): unknown } | undefined;
    if (isResponse(reply) && body?.cancel) return body.cancel();
    if (!(isResponse(reply) || typeof reply.statusCode === "number") || !hasMethods(body, "pipe", "destroy"))
      return;
    // undici's body emits an error when it is destroyed before its end.
    return (body as import("node:stream").Readable).on("error", () => {}).destroy();
  });
}
