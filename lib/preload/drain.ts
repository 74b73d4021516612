// `node --import kube-healthz/drain server.js`: the drain alone, for a service that has its probes.
import { filesBeside } from "./arguments.js";
import { preload } from "./preload.js";

preload("drain", filesBeside("drain.js"));
