/** Sorts as Go does, by UTF-8 bytes. JavaScript's own order differs beyond U+FFFF. */
export function sortByUtf8<T>(items: Iterable<T>, textOf: (item: T) => string): T[] {
  return Array.from(items, (item) => ({ item, bytes: Buffer.from(textOf(item)) }))
    .sort((a, b) => a.bytes.compare(b.bytes))
    .map(({ item }) => item);
}

/** At most this many bytes of UTF-8. A character that does not fit whole is left out. */
export function cutToBytes(text: string, maxBytes: number): string {
  const kept = Buffer.alloc(Math.max(0, maxBytes));
  return kept.toString("utf8", 0, kept.write(text));
}

/** Drops control characters apart from line feeds and tabs, so that a text cannot give commands to a terminal. */
export function withoutControls(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, "");
}

/** Writes each line break and control character as its escape. */
export function inOneLine(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029]/gu, (char) =>
    char === "\n" ? "\\n" : `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A text with its counts, times, addresses and hexadecimal ids made alike. */
export function withoutNumbers(text: string): string {
  return text.replace(/\b[\da-f]{4,}\b|\d+/gi, "0").replace(/0([.,]0)+/g, "0");
}

export const mebibytes = (bytes: number) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;
export const percent = (ratio: number) => `${Number((ratio * 100).toFixed(1))}%`;
