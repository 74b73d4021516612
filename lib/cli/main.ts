#!/usr/bin/env node
import { describeError } from "../log/errors.js";
import { probe } from "./probe.js";

const args = process.argv.slice(2);
const isRehearsal = args[0] === "rehearse";

// `rehearse` is a bundle of its own, so that a probe, which runs every few seconds, never loads it.
const running = isRehearsal
  ? import("./rehearse/index.js").then(({ rehearse }) => rehearse(args.slice(1)))
  : probe(args);

running.catch((error: unknown) => {
  // Exits outright, so that nothing which is still connecting keeps the process alive.
  process.stderr.write(`kube-healthz: ${describeError(error)}\n`, () => process.exit(isRehearsal ? 2 : 1));
});
