/** Turns the outcomes of calls into a state that flips only after enough of them in a row. */
export class Thresholds {
  readonly #toFail: number;
  readonly #toPass: number;
  #passing: boolean | undefined;
  #dissent = 0;

  /** With no starting state, the first outcome sets it. */
  constructor(toFail: number, toPass: number, passing?: boolean) {
    this.#toFail = toFail;
    this.#toPass = toPass;
    this.#passing = passing;
  }

  /** Returns whether the state is now passing. */
  record(passed: boolean, decisive = false): boolean {
    const needed = passed ? this.#toPass : this.#toFail;
    if (decisive || this.#passing === undefined || this.#passing === passed || ++this.#dissent >= needed) {
      this.#passing = passed;
      this.#dissent = 0;
    }
    return this.#passing;
  }
}
