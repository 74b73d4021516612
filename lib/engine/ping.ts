import type { Checker } from "./types.js";

/**
 * A check that always passes: an answer proves that the event loop turns.
 *
 * @example
 * new Handler({ checks: { ping, db: () => pool.query("select 1") } });
 */
export const ping: Checker = () => true;
