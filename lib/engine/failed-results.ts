// The ways in which drivers, HTTP clients and other health libraries say "failed" without throwing.
//
// These rules are closed. A wrong 500 for a working service is worse than a wrong 200, so whatever may be data passes.
import type { Readable } from "node:stream";
import { isError, messageOf } from "../log/errors.js";
import { guarded } from "../support/events.js";
import { hasMethods, isPlainObject } from "../support/options.js";
import { CHECKER } from "./marks.js";

const FAILURE_WORD = /^(down|fail|failed|error|unhealthy|out_of_service|red|not_serving)$/i;
/** A driver's states. A table's column can hold these too, so they count only as the whole result or its first field. */
const STATE_WORD = /^(unavailable|disconnected|reconnecting|not_ready|fatal)$/i;
const GOOD_WORD = /^(ok|up|pass|healthy|success|pong)$/i;
/** The key of a table's row, such as `payment_id`. The id of a request belongs to an API's reply. */
const ROW_KEY = /^uuid$|(?<!request|trace|correlation)(_id|Id)$/;
const MAX_ITEMS_READ = 100;
// Enough for the body of a reply in a settled promise in a list.
const MAX_DEPTH = 3;

type Fields = Record<string | symbol, unknown>;

const isObject = (value: unknown): value is Fields => typeof value === "object" && value !== null;
const is = (words: RegExp, value: unknown) => typeof value === "string" && words.test(value);
const isErrorStatus = (value: unknown) => typeof value === "number" && value >= 400 && value <= 599;
const hasFailedStatus = ({ status }: Fields) => is(FAILURE_WORD, status) || isErrorStatus(status);
/** A row or an ORM's model. Its `status` is that of an order or a job, and says nothing of the database. */
const isRecord = (value: unknown) =>
  isObject(value) && ("id" in value || "_id" in value || typeof value.save === "function");
// By its tag: `instanceof` would load Node's fetch, and miss the Response of any other.
const isResponse = (value: unknown): value is Response =>
  isObject(value) && value[Symbol.toStringTag] === "Response";
const isMessage = (value: Fields) =>
  typeof value.statusCode === "number" && hasMethods(value, "pipe", "destroy");

/** Says which part of a checker's result means that it failed. Undefined if none does. It also frees a reply's connection. */
export function failureIn(value: unknown, depth = 0): string | undefined {
  if (depth > MAX_DEPTH) return undefined;
  if (value === false || is(FAILURE_WORD, value) || (depth === 0 && is(STATE_WORD, value)))
    return JSON.stringify(value);
  if (typeof value === "function") return isUncalledCheck(value) ? UNCALLED_CHECK : undefined;
  if (!isObject(value)) return undefined;
  if (Array.isArray(value)) return failureInList(value, depth + 1);
  if (isError(value)) return messageOf(value);
  try {
    discardBody(value);
    if (isResponse(value)) return value.ok ? undefined : `HTTP status ${value.status}`;
    if (isRecord(value) && !isMessage(value) && !("jsonrpc" in value)) return undefined;
    if (isRowOfFailedJob(value)) return undefined;
    return failureInFields(value, depth) ?? failureInContent(value, depth + 1);
  } catch {
    // A getter may throw, as those of some clients do. That is no sign of a failure.
    return undefined;
  }
}

const UNCALLED_CHECK =
  "a function, which nobody calls; write db: postgresCheck(pool), and not db: () => postgresCheck(pool)";

/** Any other function passes, since a Knex is one. */
function isUncalledCheck(fn: object): boolean {
  return CHECKER in fn || Reflect.get(fn, Symbol.toStringTag) === "AsyncFunction";
}

function firstKeyOf(value: Fields): string {
  if (!ArrayBuffer.isView(value)) for (const key in value) return key;
  return "";
}

function isRowOfFailedJob(value: Fields): boolean {
  return (is(/^failed$/i, value.status) || value.success === 0) && ROW_KEY.test(firstKeyOf(value));
}

function failureInFields(value: Fields, depth: number): string | undefined {
  const field = failedFieldOf(value, depth);
  if (field) return `${field}: ${JSON.stringify(value[field])}${explanationIn(value)}`;
  const { error, response } = value;
  // openapi-fetch's form.
  if (isResponse(response) && !response.ok) return `${failureIn(response)}${explanationIn(value)}`;
  if (isObject(error) && (isError(error) || (typeof error.message === "string" && error.message !== "")))
    return `error: ${messageOf(error)}`;

  // NestJS's form, in which every field is a report: { db: { status: "down" } }.
  const isReport = (part: unknown) => isObject(part) && "status" in part;
  if (!isReport(value[firstKeyOf(value)]) || !isPlainObject(value) || !Object.values(value).every(isReport))
    return undefined;
  const failing = (Object.entries(value) as [string, Fields][])
    .filter(([, part]) => !isRecord(part) && hasFailedStatus(part))
    .map(([name, part]) => `${name}.status: ${JSON.stringify(part.status)}${explanationIn(part)}`);
  return failing.join(", ") || undefined;
}

function failedFieldOf(value: Fields, depth: number): string | undefined {
  const { ok, healthy, success, status } = value;
  // Beside a good status, 0 is a counter.
  const isOff = (flag: unknown) => flag === false || (flag === 0 && !is(GOOD_WORD, status));
  if (isOff(ok)) return "ok";
  if (isOff(healthy)) return "healthy";
  if (isOff(success)) return "success";
  if (hasFailedStatus(value)) return "status";
  if (isErrorStatus(value.statusCode)) return "statusCode";
  const first = depth === 0 ? firstKeyOf(value) : "";
  if (first === "status") return is(STATE_WORD, status) ? first : undefined;
  return (first === "ready" || first === "connected") && value[first] === false ? first : undefined;
}

/** What a failed result says of itself: its own words, and the names of its parts that fail. */
function explanationIn({ error, message, reason, checks, components, details }: Fields): string {
  const isText = (each: unknown) => typeof each === "string" || (isObject(each) && "message" in each);
  const words = [error, message, reason].filter(isText).map(messageOf);
  // health+json keeps a list under each name, and MicroProfile a list of parts with names.
  const parts = Object.entries([checks, components, details].find(isObject) ?? {}).slice(0, MAX_ITEMS_READ);
  const failing = parts.flatMap(([key, entry]) => {
    const [part] = [entry].flat();
    if (!isObject(part) || !hasFailedStatus(part)) return [];
    return typeof part.name === "string" ? part.name : key;
  });
  if (failing.length > 0) words.push(`failing: ${failing.join(", ")}`);
  const text = words.filter(Boolean).join("; ");
  return text && ` (${text})`;
}

/** What a settled promise or a client's reply holds. */
function failureInContent(value: Fields, depth: number): string | undefined {
  const { status, body, data } = value;
  // A row with a status of "rejected" has other fields too.
  if (status === "rejected" && "reason" in value && Object.keys(value).length === 2)
    return messageOf(value.reason);
  if (status === "fulfilled") return failureIn(value.value, depth);
  // Beside a good status, `false` is the answer to a question.
  const inside = (name: string, content: unknown) => {
    const reason = content === false && is(GOOD_WORD, status) ? undefined : failureIn(content, depth);
    return reason === undefined ? undefined : `${name} with ${reason}`;
  };
  return inside("body", body) ?? inside("data", data);
}

/** Every item is read, also behind one that failed, so that each reply's connection is freed. */
function failureInList(list: readonly unknown[], depth: number): string | undefined {
  const items = list.slice(0, MAX_ITEMS_READ);
  // As in findOrCreate's [row, false], and in a list of tables of which one is named "error".
  const followsRecord = isRecord(items[0]);
  const holdsNames = items.some(
    (item) => typeof item === "string" && !is(FAILURE_WORD, item) && !is(GOOD_WORD, item),
  );
  const isData = (item: unknown) =>
    (item === false && followsRecord) || (typeof item === "string" && (followsRecord || holdsNames));
  const reasons = items.map((item) => (isData(item) ? undefined : failureIn(item, depth)));
  const index = reasons.findIndex((reason) => reason !== undefined);
  return index < 0 ? undefined : `a list whose item ${index} failed: ${reasons[index]}`;
}

/** An unread body holds its connection, at best until the next garbage collection. */
function discardBody(reply: Fields): void {
  if (isResponse(reply)) void guarded(() => reply.body?.cancel?.() ?? destroy(reply.body));
  else if (typeof reply.statusCode === "number") destroy(isMessage(reply) ? reply : reply.body);
  // The AWS SDK may wrap the reply in a stream that checks its sum, and that does not pass `destroy` on.
  else if (reply.$metadata && isObject(reply.Body)) [reply.Body, reply.Body.source].forEach(destroy);
}

function destroy(body: unknown): void {
  // undici's body emits an error when it is destroyed before its end.
  if (hasMethods(body, "pipe", "destroy")) (body as Readable).on("error", () => {}).destroy();
}
