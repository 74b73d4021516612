/** Knows whether a check's last result may stand in for a call. */
export class Cache {
  readonly #lifetimeMs: number;
  #expiresAt = 0;

  constructor(lifetimeMs: number) {
    this.#lifetimeMs = lifetimeMs;
  }

  get isFresh(): boolean {
    return performance.now() < this.#expiresAt;
  }

  renew(): void {
    this.#expiresAt = performance.now() + this.#lifetimeMs;
  }
}
