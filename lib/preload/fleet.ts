// `kube-healthz/drain` as one file, dist/fleet/drain.cjs. A fleet's NODE_OPTIONS names the guard, which loads this.
import { join } from "node:path";
import { preload } from "./preload.js";

const guard = join(__dirname, "guard.cjs");
preload("drain", { esm: guard, cjs: guard });
