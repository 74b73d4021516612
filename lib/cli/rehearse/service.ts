import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { stripVTControlCharacters } from "node:util";
import { maskSecrets } from "../../log/mask.js";
import { guarded } from "../../support/events.js";
import { cutToBytes, withoutControls } from "../../support/text.js";

const KEPT_CHARACTERS = 16_384;
const SHOWN_LINES = 10;
const SHOWN_BYTES_PER_LINE = 200;

export interface Ending {
  readonly at: number;
  readonly code: number | null;
  readonly signal: string | null;
}

/** The command under rehearsal. It gets a process group of its own, which stands for its container. */
export class Service {
  readonly ended: Promise<Ending>;
  /** Of the top process. */
  ending: Ending | undefined;
  readonly #child: ChildProcess;
  #output = "";
  #isGone = false;

  static async start(program: string, args: readonly string[]): Promise<Service> {
    const service = new Service(program, args);
    await once(service.#child, "spawn").catch(({ code }: NodeJS.ErrnoException) => {
      const reason =
        code === "ENOENT" ? "there is no such program" : code === "EACCES" ? "it may not be run" : code;
      throw new Error(`could not start ${JSON.stringify(program)}: ${reason}`);
    });
    return service;
  }

  private constructor(program: string, args: readonly string[]) {
    // Loopback, so that a Kubernetes client in the service calls nobody else.
    const env = {
      ...process.env,
      KUBERNETES_SERVICE_HOST: process.env.KUBERNETES_SERVICE_HOST || "127.0.0.1",
    };
    this.#child = spawn(program, args, { env, detached: true, stdio: ["ignore", "pipe", "pipe"] });
    // However this process ends, short of SIGKILL.
    process.once("exit", () => this.killGroup());
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream?.setEncoding("utf8").on("data", (text: string) => {
        this.#output = (this.#output + text).slice(-KEPT_CHARACTERS);
      });
    }
    this.ended = new Promise((resolve) =>
      this.#child.once("exit", (code, signal) => {
        this.ending = { at: performance.now(), code, signal };
        resolve(this.ending);
      }),
    );
  }

  get wasTerminated(): boolean {
    return this.#child.killed;
  }

  get hasProcesses(): boolean {
    return this.#signalGroup(0);
  }

  /** To the top process alone, as the kubelet does. */
  terminate(): void {
    this.#child.kill("SIGTERM");
  }

  /** Only once: afterwards the group's id may be given to someone else. */
  killGroup(): void {
    this.#signalGroup("SIGKILL");
    this.#isGone = true;
  }

  lastLines(): string[] {
    const lines = maskSecrets(withoutControls(stripVTControlCharacters(this.#output))).split("\n");
    // The first line may have lost its beginning, and with it what marks a secret.
    if (this.#output.length === KEPT_CHARACTERS) lines.shift();
    const shown = lines.filter((line) => line.trim() !== "").slice(-SHOWN_LINES);
    return shown.map((line) => cutToBytes(line, SHOWN_BYTES_PER_LINE));
  }

  #signalGroup(signal: "SIGKILL" | 0): boolean {
    const { pid } = this.#child;
    if (pid === undefined || this.#isGone) return false;
    this.#isGone = guarded(() => process.kill(-pid, signal)) !== true;
    return !this.#isGone;
  }
}

export function describeEnding({ code, signal }: Ending): string {
  return signal ? `by ${signal}` : `with code ${code}`;
}
