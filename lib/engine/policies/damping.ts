import { Thresholds } from "../../support/thresholds.js";
import type { Verdict } from "../verdict.js";

/** Applies `failureThreshold` and `successThreshold` to a check's verdicts. */
export class Damping {
  readonly #isPassing: Thresholds;
  // Counted separately, so that one failure of a degraded check does not fail it at once.
  readonly #isNotFailing: Thresholds;
  #lastError: Error | undefined;

  constructor(toFail: number, toPass: number) {
    this.#isPassing = new Thresholds(toFail, toPass);
    this.#isNotFailing = new Thresholds(toFail, toPass);
  }

  /** The verdict that stands now. Until a check has passed often enough, it keeps its last error. */
  apply({ status, error, details }: Verdict): Verdict {
    const isPassing = this.#isPassing.record(status === "pass");
    const isNotFailing = this.#isNotFailing.record(status !== "fail");
    this.#lastError = isPassing ? undefined : (error ?? this.#lastError);
    if (!this.#lastError) return { status: "pass", details };
    return { status: isNotFailing ? "warn" : "fail", error: this.#lastError, details };
  }
}
