// The flag as a child process inherits it: in `process.execArgv`, which `fork` copies, and in NODE_OPTIONS.
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const PACKAGE_NAME = "kube-healthz/register";
const PRELOAD = /^(--import|--require|-r)(?:=(.*))?$/s;
/** As Node splits NODE_OPTIONS: at spaces, unless they are between double quotes. */
const WORD = /(?:[^ "]|"(?:[^"\\]|\\.)*")+/gs;

const unquote = (word: string) =>
  word.replace(/"((?:[^"\\]|\\.)*)"/gs, (_all, inside: string) => inside.replace(/\\(.)/gs, "$1"));
const quote = (word: string) => (/[ "\\]/.test(word) ? `"${word.replace(/["\\]/g, "\\$&")}"` : word);

/** One of the two places that can hold the flag. */
interface Place {
  read(): string[];
  write(words: string[]): void;
  /** Gives a word as Node reads it, and writes one for Node to read. */
  decode(word: string): string;
  encode(word: string): string;
  removed: string[];
}

export class FlagArguments {
  readonly #files: { readonly esm: string; readonly cjs: string };
  readonly #places: Place[] = [
    {
      read: () => [...process.execArgv],
      // In place, since node:cluster keeps the list itself.
      write: (words) => process.execArgv.splice(0, Infinity, ...words),
      decode: String,
      encode: String,
      removed: [],
    },
    {
      read: () => process.env.NODE_OPTIONS?.match(WORD) ?? [],
      write(words) {
        if (words.length > 0) process.env.NODE_OPTIONS = words.join(" ");
        else delete process.env.NODE_OPTIONS;
      },
      decode: unquote,
      encode: quote,
      removed: [],
    },
  ];

  constructor(ownFile: string) {
    const copy = (format: string) => join(ownFile, "../..", format, "register.js");
    this.#files = { esm: copy("esm"), cjs: copy("cjs") };
  }

  /** A package's name, or a relative path, would lead nowhere from a child's own folder. */
  makeAbsolute(): void {
    // A bundler has moved this code if the files are not there. The flag did not load it then.
    if (!Object.values(this.#files).every(realPathOf)) return;
    for (const place of this.#places) {
      this.#replace(place, (option) => [
        option,
        place.encode(option === "--import" ? pathToFileURL(this.#files.esm).href : this.#files.cjs),
      ]);
    }
  }

  /** Returns whether the flag was there. */
  remove(): boolean {
    for (const place of this.#places) {
      this.#replace(place, (_option, words) => {
        place.removed = words;
        return [];
      });
    }
    return this.#places.some(({ removed }) => removed.length > 0);
  }

  /** At the front, since Node reads no option behind a word that is none. */
  restore(): void {
    for (const place of this.#places)
      if (place.removed.length > 0) place.write([...place.removed.splice(0), ...place.read()]);
  }

  #replace(place: Place, replacement: (option: string, words: string[]) => string[]): void {
    const [words, result] = [place.read(), [] as string[]];
    let hasFlag = false;
    for (let index = 0; index < words.length; index++) {
      const [, option, attached] = PRELOAD.exec(place.decode(words[index] as string)) ?? [];
      const isFlag = option !== undefined && this.#namesUs(attached ?? place.decode(words[index + 1] ?? ""));
      const own = words.slice(index, index + (isFlag && attached === undefined ? 2 : 1));
      result.push(...(isFlag ? replacement(option, own) : own));
      index += own.length - 1;
      hasFlag ||= isFlag;
    }
    if (hasFlag) place.write(result);
  }

  #namesUs(specifier: string): boolean {
    if (specifier === PACKAGE_NAME) return true;
    const file = realPathOf(specifier);
    return file !== undefined && Object.values(this.#files).includes(file);
  }
}

function realPathOf(specifier: string): string | undefined {
  try {
    return realpathSync(specifier.startsWith("file:") ? fileURLToPath(specifier) : specifier);
  } catch {
    return undefined;
  }
}
