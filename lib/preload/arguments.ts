// The preload as a child process inherits it: in `process.execArgv`, which `fork` copies, and in NODE_OPTIONS.
import { realpathSync } from "node:fs";
import { isAbsolute, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

/** The path of the running bundle, which the build fills in for each module format. A service's own bundler may lose it. */
declare const OWN_FILE: string | undefined;

const PRELOAD_OPTION = /^(--import|--require|-r)(?:=(.*))?$/s;
/** As Node splits NODE_OPTIONS: at spaces, unless they are between double quotes. */
const WORD = /(?:[^ "]|"(?:[^"\\]|\\.)*")+/gs;

const unquote = (word: string) =>
  word.replace(/"((?:[^"\\]|\\.)*)"/gs, (_all, inside: string) => inside.replace(/\\(.)/gs, "$1"));
const quote = (word: string) => (/[ "\\]/.test(word) ? `"${word.replace(/["\\]/g, "\\$&")}"` : word);

/** One of the two places that can hold the preload. */
interface Place {
  read(): string[];
  write(words: string[]): void;
  /** Gives a word as Node reads it, and writes one for Node to read. */
  decode(word: string): string;
  encode(word: string): string;
  removed: string[];
}

/** The real paths of a preload, for `--import` and for `--require`. */
export interface PreloadFiles {
  readonly esm: string;
  readonly cjs: string;
}

export function filesBeside(file: string): PreloadFiles {
  const inFormat = (format: string) => join(OWN_FILE ?? "", "../..", format, file);
  return { esm: inFormat("esm"), cjs: inFormat("cjs") };
}

export class PreloadArguments {
  readonly #files: PreloadFiles;
  /** Each way in which the preload has been named. A ConfigMap's file has another real path once the ConfigMap changes. */
  readonly #specifiers: Set<string>;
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

  /** It makes the preload absolute, since a package's name or a relative path would lead nowhere from a child's own folder. */
  constructor(packageName: string, files: PreloadFiles) {
    this.#files = files;
    this.#specifiers = new Set([packageName]);
    // A bundler has moved this code if the files are not there. The preload did not load it then.
    if (!Object.values(files).every(realPathOf)) return;
    for (const place of this.#places) {
      this.#replace(place, (words, option, specifier) => {
        this.#specifiers.add(specifier);
        if (isAbsolute(specifier)) return words;
        return [option, place.encode(option === "--import" ? pathToFileURL(files.esm).href : files.cjs)];
      });
    }
  }

  /** Returns whether the preload was there. */
  remove(): boolean {
    for (const place of this.#places) {
      this.#replace(place, (words) => {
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

  #replace(
    place: Place,
    replacement: (words: string[], option: string, specifier: string) => string[],
  ): void {
    const words = place.read();
    const result: string[] = [];
    let hasPreload = false;
    for (let index = 0; index < words.length; index++) {
      const [, option, attached] = PRELOAD_OPTION.exec(place.decode(words[index] as string)) ?? [];
      const specifier = attached ?? place.decode(words[index + 1] ?? "");
      const isPreload = option !== undefined && this.#namesUs(specifier);
      const own = words.slice(index, index + (isPreload && attached === undefined ? 2 : 1));
      result.push(...(isPreload ? replacement(own, option, specifier) : own));
      index += own.length - 1;
      hasPreload ||= isPreload;
    }
    if (hasPreload) place.write(result);
  }

  #namesUs(specifier: string): boolean {
    if (this.#specifiers.has(specifier)) return true;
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
