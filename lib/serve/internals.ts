import type { Rule } from "../support/options.js";
import { refuse } from "../support/options.js";
import type { Endpoint } from "./endpoint.js";

/** A registered symbol, as a Handler may come from the package's other (ESM or CommonJS) copy. */
export const ENDPOINT: unique symbol = Symbol.for("kube-healthz.endpoint");

/** Opens a Handler to the other parts of this package. */
export const endpointOf: Rule<Endpoint> = (handler, label) =>
  (handler as { [ENDPOINT]?: Endpoint } | null | undefined)?.[ENDPOINT] ??
  refuse(label, "a Handler, such as health.readiness", handler);
