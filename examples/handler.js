// The least that serves /healthz and /readyz: two Handlers, and no life cycle.
import { access } from "node:fs/promises";
import { tmpdir } from "node:os";
import express from "express";
import { Handler } from "kube-healthz";

const readyz = new Handler({ name: "readyz", checks: { "temp-dir": () => access(tmpdir()) } });

const app = express();
app.use("/healthz", new Handler().middleware());
app.use("/readyz", readyz.middleware());

const server = app.listen(Number(process.env.PORT || 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
});
