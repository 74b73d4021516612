// `node --import kube-healthz/register server.js`

import type { Health } from "../index.js";
import { filesBeside } from "./arguments.js";
import { preload } from "./preload.js";

/**
 * A default `createHealth()` that adopts the process as soon as that has an HTTP server. It is the
 * same object in every copy of this module.
 *
 * @example
 * import { health } from "kube-healthz/register";
 * health.readiness.add("db", postgresCheck(pool));
 */
export const health: Health = preload("register", filesBeside("register.js"));
