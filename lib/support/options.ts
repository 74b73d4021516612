import { maskSecrets } from "../log/mask.js";

/** Returns the value in its clean form, or throws an error that names it by `label`. */
export type Rule<T> = (value: unknown, label: string) => T;

/** A number of milliseconds, which may be decimal text, as a variable of the environment is. */
export type Milliseconds = number | string | undefined;

type Parsed<Rules> = { [Key in keyof Rules]: Rules[Key] extends Rule<infer T> ? T : never };

// Node fires a longer timer after 1 ms.
export const MAX_TIMER_MS = 2 ** 31 - 1;

export function refuse(label: string, expected: string, value: unknown): never {
  throw new TypeError(`${label} must be ${expected}; got ${show(value)}`);
}

function show(value: unknown): string {
  if (typeof value === "string") {
    return value.includes("@") ? 'a string with "@"' : JSON.stringify(maskSecrets(value).slice(0, 80));
  }
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  if ("then" in value) return "a promise";
  return Array.isArray(value) ? "an array" : "an object";
}

export function rule<T>(expected: string, accepts: (value: unknown) => boolean): Rule<T> {
  return (value, label) => (accepts(value) ? (value as T) : refuse(label, expected, value));
}

export function optional<T>(inner: Rule<T>): Rule<T | undefined>;
export function optional<T>(inner: Rule<T>, fallback: NoInfer<T>): Rule<T>;
export function optional<T>(inner: Rule<T>, fallback?: T): Rule<T | undefined> {
  return (value, label) => (value === undefined ? fallback : inner(value, label));
}

/** It also takes the number as decimal text, as `process.env.PORT` and a command's arguments are. */
function between(kind: string, min: number, max: number, isKind = Number.isFinite): Rule<number> {
  const inRange = (value: number) => value >= min && value <= max;
  const number = rule<number>(
    `${kind} from ${min} to ${max}`,
    (value) => isKind(value) && inRange(value as number),
  );
  return (value, label) =>
    number(typeof value === "string" && /^\s*\d+(\.\d+)?\s*$/.test(value) ? Number(value) : value, label);
}

export const integer = (min: number, max = Number.MAX_SAFE_INTEGER) =>
  between("an integer", min, max, Number.isInteger);
export const milliseconds = (min = 1) => between("a number of milliseconds", min, MAX_TIMER_MS);
export const ratio = between("a number", 0, 1);
export const port = integer(1, 65535);
export const boolean = rule<boolean>("true or false", (value) => typeof value === "boolean");
export const string = rule<string>("a string", (value) => typeof value === "string");
export const callable = <T>() => rule<T>("a function", (value) => typeof value === "function");

/** Knows an object by what it can do, since its class may come from another copy of its package. */
export function hasMethods(value: unknown, ...names: string[]): boolean {
  return names.every((name) => typeof (value as Record<string, unknown> | null)?.[name] === "function");
}

export const withMethods = <T>(expected: string, ...names: string[]) =>
  rule<T>(expected, (value) => hasMethods(value, ...names));

export const hostToBind = optional(text("a host name or an IP address", /^\S+$/));
export const portToBind = integer(0, 65535);

export const printableName = rule<string>(
  "a non-empty string without control characters",
  (value) => typeof value === "string" && /^\P{Cc}+$/u.test(value),
);

/** A string that matches `pattern` once the spaces around it are gone. */
export function text(expected: string, pattern: RegExp): Rule<string> {
  return (value, label) =>
    typeof value === "string" && pattern.test(value.trim()) ? value.trim() : refuse(label, expected, value);
}

export function oneOf<const T>(choices: readonly T[]): Rule<T> {
  return rule(`one of ${choices.map(show).join(", ")}`, (value) => choices.includes(value as T));
}

export function oneOfInAnyCase<const T extends string>(choices: readonly T[]): Rule<T> {
  const plain = (value: unknown) => typeof value === "string" && value.trim().toLowerCase();
  return (value, label) =>
    choices.find((choice) => plain(choice) === plain(value)) ?? oneOf(choices)(value, label);
}

export function listOf<T>(item: Rule<T>): Rule<T[]> {
  return (value, label) =>
    Array.isArray(value)
      ? Array.from(value, (each, index) => item(each, `${label}[${index}]`))
      : refuse(label, "an array", value);
}

export function oneOrMany<T>(item: Rule<T>): Rule<T[]> {
  return (value, label) => (Array.isArray(value) ? listOf(item)(value, label) : [item(value, label)]);
}

/** False for a Set, a promise or a class instance, whose content `Object.entries` would silently miss. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function entriesOf<T>(item: Rule<T>): Rule<[string, T][]> {
  return (value, label) =>
    isPlainObject(value)
      ? Object.entries(value).map(([key, each]) => [key, item(each, `${label}.${key}`)])
      : refuse(label, "a plain object", value);
}

/** An object with these keys and no others. Leaving it out is the same as giving `{}`. */
export function shape<Rules extends Record<string, Rule<unknown>>>(rules: Rules): Rule<Parsed<Rules>> {
  return (value = {}, label) => {
    if (!isPlainObject(value)) return refuse(label, "a plain object", value);
    const unknown = Object.keys(value).find((key) => !Object.hasOwn(rules, key));
    if (unknown !== undefined)
      throw new TypeError(`${label}: unknown key ${show(unknown)}; use ${Object.keys(rules).join(", ")}`);
    const parsed = Object.entries(rules).map(([key, each]) => [key, each(value[key], `${label}.${key}`)]);
    return Object.fromEntries(parsed) as Parsed<Rules>;
  };
}
