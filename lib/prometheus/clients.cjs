// prom-client lives on as @prometheus-io/client, and a service may have either or both.
//
// This file stays CommonJS in both builds, because bundlers take a `require` inside a `try` for an optional package.
// With `createRequire`, a bundle would load a second copy, whose registry nobody scrapes.
exports.clients = [];
try {
  exports.clients.push(require("@prometheus-io/client"));
} catch {}
try {
  exports.clients.push(require("prom-client"));
} catch {}
