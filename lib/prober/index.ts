export { HttpProber } from "./prober.js";
export type { HttpProberOptions, Target, TargetChange, TargetState } from "./types.js";
