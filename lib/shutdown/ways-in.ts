/** All that differs between `gracefulShutdown`, `adopt` and the flag. */
export interface WayIn {
  readonly name: "gracefulShutdown" | "adopt" | "flag";
  /** Whether it drains every HTTP server of the process, and not only those that it was given. */
  readonly drainsEveryServer: boolean;
  /** Whether the service's listeners for the signal, if it has any, are left to close the ports. */
  readonly listenersClosePorts: boolean;
  /** Whether they are left to end the process. They may then exit at once, so every request is finished first. */
  readonly listenersEndProcess: boolean;
  /** Whether a stop that lost nothing exits with 128 plus the signal's number, as the process would without us. */
  readonly exitsAsIfKilled: boolean;
}

export const GRACEFUL_SHUTDOWN: WayIn = {
  name: "gracefulShutdown",
  drainsEveryServer: false,
  listenersClosePorts: false,
  listenersEndProcess: false,
  exitsAsIfKilled: false,
};

export const ADOPT: WayIn = {
  ...GRACEFUL_SHUTDOWN,
  name: "adopt",
  drainsEveryServer: true,
  listenersEndProcess: true,
};

/** The flag knows nothing of the service. Its listeners may have a delay of their own, and its work may not be done. */
export const FLAG: WayIn = { ...ADOPT, name: "flag", listenersClosePorts: true, exitsAsIfKilled: true };
