/** Turns a series of outcomes into a state that flips only after enough of them in a row. */
export class Thresholds {
  readonly #toFail: number;
  readonly #toPass: number;
  #passing: boolean | undefined;
  /** How many outcomes in a row have disagreed with the state. */
  #streak = 0;

  /** With no starting state, the first outcome sets it. */
  constructor(toFail: number, toPass: number, passing?: boolean) {
    this.#toFail = toFail;
    this.#toPass = toPass;
    this.#passing = passing;
  }

  /** Returns whether the state is now passing. A decisive outcome sets the state at once. */
  record(passed: boolean, decisive = false): boolean {
    const needed = passed ? this.#toPass : this.#toFail;
    if (decisive || this.#passing === undefined || this.#passing === passed || ++this.#streak >= needed) {
      this.#passing = passed;
      this.#streak = 0;
    }
    return this.#passing;
  }
}
