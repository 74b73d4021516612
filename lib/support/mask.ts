const AFTER_SCHEME = /(https?)?:\/\/(?:(?!:\/\/)\S)*/gi;
const USER = /^[a-z]*:\/\/[^:/[]*:/i;
const PORT_THEN_PATH = /^\d+[/?#]/;
const PASSWORD_PARAMETER = /(password|passwd|pwd)=[^\s&;"']+/gi;

/** Hides the password in `scheme://user:password@host` and in `password=...`. Linear in the text's length. */
export function maskPasswords(text: string): string {
  return text.replace(AFTER_SCHEME, maskUrl).replace(PASSWORD_PARAMETER, "$1=***");
}

// People leave "@" and "/" unescaped in passwords, so the mask runs to the last "@" that could end one.
function maskUrl(url: string, webScheme: string | undefined): string {
  const start = USER.exec(url)?.[0].length ?? Infinity;
  const end = url.lastIndexOf("@");
  if (end <= start || (webScheme && PORT_THEN_PATH.test(url.slice(start)))) return url;
  return `${url.slice(0, start)}***${url.slice(end)}`;
}
