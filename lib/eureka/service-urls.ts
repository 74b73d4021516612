import { urlRule } from "../outbound/options.js";
import { listOf, type Rule, refuse } from "../support/options.js";

/** One node of a Eureka cluster. */
export interface ServiceUrl {
  /** Ends in a slash, and holds any credentials. */
  readonly url: URL;
  /** As typed, less the credentials, plus the slash. */
  readonly label: string;
  /** As typed: the server compares hosts with their letter case. */
  readonly host: string;
}

const TYPED_PARTS = /^(https?:\/\/)(?:[^/]*@)?((\[.*?\]|[^:/]*).*?)\/*$/i;

export const serviceUrlRule: Rule<ServiceUrl> = (value, label) => {
  if (/;\s*https?:\/\//i.test(String(value)))
    throw new TypeError(`${label} has URLs that are joined by ";"; put a comma between them`);
  const url = urlRule(value, label);
  const typed = String(value).trim();
  // A password with "/" in it can pass for a port and a path, and would then reach the log.
  if (
    /[?#\s]/.test(typed.slice(typed.lastIndexOf("@") + 1)) ||
    `${url.pathname}${url.search}${url.hash}`.includes("@")
  ) {
    throw new TypeError(
      `${label} must have no query or space; put commas between URLs, and percent-encode / ? # in a password`,
    );
  }
  const [, scheme = "", address = "", host = ""] = TYPED_PARTS.exec(typed) ?? [];
  // eureka-js-client's settings name the list of applications, one level down.
  const withoutApps = (path: string) => path.replace(/(?<=\/(eureka|v2))\/apps$/, "");
  url.pathname = `${withoutApps(url.pathname.replace(/\/*$/, ""))}/`;
  return { url, label: `${scheme}${withoutApps(address)}/`, host };
};

/** A list, or a `defaultZone` string. */
export const serviceUrlsRule: Rule<ServiceUrl[]> = (value, label) => {
  const entries = [value].flat().flatMap((entry) => (typeof entry === "string" ? entry.split(",") : entry));
  const given = entries.filter((entry) => typeof entry !== "string" || entry.trim() !== "");
  if (value === undefined || given.length === 0)
    refuse(label, 'one or more URLs, such as "http://eureka:8761/eureka/"', value);
  const nodes = listOf(serviceUrlRule)(given, label);
  return [...new Map(nodes.map((node) => [node.label, node])).values()];
};
