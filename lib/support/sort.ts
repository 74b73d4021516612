/** Sorts as Go does, by UTF-8 bytes. JavaScript's own order differs beyond U+FFFF. */
export function sortByUtf8<T>(items: Iterable<T>, textOf: (item: T) => string): T[] {
  return Array.from(items, (item) => ({ item, bytes: Buffer.from(textOf(item)) }))
    .sort((a, b) => a.bytes.compare(b.bytes))
    .map(({ item }) => item);
}
