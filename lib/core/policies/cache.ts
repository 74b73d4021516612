/** Knows whether a check's last result may stand in for a call. */
export class Cache {
  readonly #lifetimeMs: number;
  #expiresAt = 0;

  constructor(lifetimeMs: number) {
    this.#lifetimeMs = lifetimeMs;
  }

  get isFresh(): boolean {
    return this.#expiresAt > 0 && performance.now() < this.#expiresAt;
  }

  renew(): void {
    if (this.#lifetimeMs > 0) this.#expiresAt = performance.now() + this.#lifetimeMs;
  }

  keepForever(): void {
    this.#expiresAt = Infinity;
  }
}
