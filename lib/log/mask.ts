// Every pattern here takes time in proportion to the text's length.

const MASK = "***";

const SECRET_WORD =
  "(?:password|passwd|pwd|passphrase|secret|token|credentials?|signature|(?:api|access|account|private|secret)[_-]?key)";
/** "pass" counts only as a whole name, as in nodemailer's settings, and not in "bypass". */
const SECRET_FIELD = String.raw`(?:${SECRET_WORD}|(?<![a-z\d])pass)`;
const SECRET_NAME = new RegExp(`${SECRET_WORD}|authorization|cookie|(?:^|[^a-z])(?:pass|auth|key|sig)$`, "i");
const PLAIN_WORD = String.raw`(?:yes|no|not|null|undefined|missing|required|invalid|expired)(?:[\s).,;]|$)`;
const QUOTED = String.raw`"[^"\\]*(?:(?:\\[^]|"")[^"\\]*)*"?|'[^'\\]*(?:(?:\\[^]|'')[^'\\]*)*'?`;

/** In each, the first group is what leads up to the secret, and the rest of the match is the secret. */
const SECRETS = [
  // In a query the value ends at "&", so the other parameters stay readable.
  String.raw`([?&](?:[\w.%[\]-]{0,64}?${SECRET_WORD}|key|sig|auth|pass)=)(?:${QUOTED}|[^\s&"']+)`,
  // Between the semicolons of a connection string, it may hold spaces.
  String.raw`(; ?${SECRET_WORD} ?= ?)[^\s;"'{][^;\n]*(?=;)`,
  String.raw`(${SECRET_WORD}(?:=| = ))(?:${QUOTED}|\{[^}]*\}?|[^\s;"']+)`,
  // A field of JSON, or of a printed object. Without quotes, "token: expired" would lose its point.
  `(${SECRET_FIELD}["']?: ?)(?:${QUOTED})`,
  // Redis quotes the words of a command that it does not know, such as HELLO 3 AUTH user password.
  "(['`]auth['`],? )(?=['`]|with args)[^\\n]+",
  String.raw`(authorization["']? ?[:=] ?["']?(?:bearer|basic|token|negotiate|apikey) +)[^\s"']+`,
  String.raw`((?:authorization|cookie|x-[a-z-]{0,32}(?:key|token))["']? ?: ?)(?:${QUOTED}|[^\n]+)`,
  String.raw`(\bbearer )[\w.~+/=-]{20}[\w.~+/=-]*`,
  // As in YAML. MySQL says "(using password: YES)".
  String.raw`((?:password|passwd|pwd|passphrase|secret|api[_-]?key): +)(?!${PLAIN_WORD})[^\s"']+`,
  // After the other words, only a value with a digit in it, or a long one.
  String.raw`(${SECRET_FIELD}: +)(?=[^\s"'\d]{0,19}\d|[^\s"']{20})[^\s"']+`,
  String.raw`(--[a-z-]{0,32}?(?:${SECRET_WORD}|pass) +)(?:${QUOTED}|[^\s"'-][^\s"']*)`,
  String.raw`((?<![a-z\d])pass=)(?:${QUOTED}|[^\s;"']+)`,
];
const ANY_SECRET = new RegExp(SECRETS.join("|"), "gi");

// Letter case counts here. Drivers say "partition_key=7", which is no variable and no secret.
const VARIABLE = new RegExp(String.raw`([A-Z\d]_(?:KEY|AUTH|PW)=)(?:${QUOTED}|[^\s;"']+)`, "g");
const JWT = /(?<![\w-])eyJ[\w-]+(?:\.[\w-]*){2,4}/g;
// JSON inside a JSON string. The value ends at a quote with as many backslashes as the one that began it.
const ESCAPED_FIELD = new RegExp(String.raw`(${SECRET_FIELD}(\\{1,7})": ?)\2"(?:.*?(?<!\\)\2"|.*)`, "gis");

/** Commands whose short flag holds a secret. The same letter means something else to other commands. */
const COMMAND_FLAGS = [
  ["(?:redis|valkey)-cli", "-a +"],
  ["mysql|mariadb", "-p"],
  ["mongo|sshpass", "-p ?"],
  ["curl", "(?:-[a-zA-Z]{0,8}u ?|--user[ =])"],
].map(([command, flag]) => String.raw`\s${flag}(?<=\b(?:${command}).{0,512})`);
const COMMAND_SECRET = new RegExp(String.raw`(${COMMAND_FLAGS.join("|")})(?:${QUOTED}|[^\s"']+)`, "g");

// The punctuation at the end belongs to the sentence around the URL.
const WEB_PATH = /((?:https?|wss?):\/\/[^\s/?#"'<>]*)[/?#]([^\s"<>]*[^\s"'<>.,:;)\]/])/gi;
// Words and small numbers, such as "getUser", "v2" or "report-2026.pdf". Anything else may be a token.
const PLAIN_SEGMENT = /^(?:[._-]|v?\d{1,5}(?![\da-z])|[A-Z]?[a-z]{1,15}(?![\da-z])){0,12}$/;

const URL_AFTER_SCHEME = /(https?|wss?)?:\/\/\S*?(?=(?:https?|wss?)?:\/\/|\s|$)/gi;
const USER_THEN_COLON = /^[^:/[]*:/;
const PORT_THEN_PATH = /^\d+[/?#]/;
const LONE_TOKEN = /^[^:/?#@]+(?=:?@[^@]*$|:x-oauth-basic@)/;

/** Hides the passwords, tokens and keys in a text. docs/exposure.md lists the forms. */
export function maskSecrets(text: string): string {
  return text
    .replace(URL_AFTER_SCHEME, maskUrl)
    .replace(COMMAND_SECRET, `$1${MASK}`)
    .replace(JWT, MASK)
    .replace(ESCAPED_FIELD, `$1${MASK}`)
    .replace(VARIABLE, `$1${MASK}`)
    .replace(ANY_SECRET, (_match, ...groups) => `${groups.find((lead) => lead !== undefined)}${MASK}`);
}

/** Hides the path and the query of each web URL too. A webhook's path is its token, and a key can have any name. */
export function maskErrorText(text: string): string {
  return maskSecrets(text).replace(WEB_PATH, `$1/${MASK}`);
}

/** Keeps enough of a request's path to tell its route. */
export function maskPath(path: string): string {
  return path.replace(/[^/]+/g, (segment) => (PLAIN_SEGMENT.test(segment) ? segment : MASK));
}

function maskUrl(url: string, webScheme: string | undefined): string {
  const start = url.indexOf("://") + 3;
  const rest = url.slice(start);
  const hasOnlyPort = webScheme && PORT_THEN_PATH.test(rest.replace(USER_THEN_COLON, ""));
  // A user name with no password is often a token, as for NATS or a git host.
  const token = LONE_TOKEN.exec(rest.split(/[/?#]/, 1)[0] as string)?.[0];
  const masked = hasOnlyPort || (webScheme && token) ? rest : maskPassword(rest);
  return url.slice(0, start) + (token ? MASK + masked.slice(token.length) : masked);
}

// People leave "@" and "/" unescaped in passwords, so the mask runs to the last "@" that could end one.
function maskPassword(rest: string): string {
  const start = USER_THEN_COLON.exec(rest)?.[0].length ?? Infinity;
  const end = rest.lastIndexOf("@");
  return end > start ? `${rest.slice(0, start)}${MASK}${rest.slice(end)}` : rest;
}

/** A copy of JSON data in which secrets are hidden, whether a key gives them away or their text does. */
export function maskData(data: unknown): unknown {
  if (typeof data === "string") return maskErrorText(data);
  if (typeof data !== "object" || data === null) return data;
  if (Array.isArray(data)) return data.map(maskData);
  const isSecret = (key: string) => SECRET_NAME.test(key.replace(/(?<=[a-z])(?=[A-Z])/g, "_"));
  return Object.fromEntries(
    Object.entries(data).map(([key, value]) => [maskSecrets(key), isSecret(key) ? MASK : maskData(value)]),
  );
}
