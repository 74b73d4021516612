// A fleet preloads this into whatever its containers run, so it is in syntax that any Node can read.
try {
  if (!process.getBuiltinModule) throw new Error("it needs Node 20.19, or 22.3 or later");
  require("./drain.cjs");
} catch (error) {
  const line = { level: 40, time: Date.now(), pid: process.pid, name: "kube-healthz" };
  line.msg = `the drain is off in this process: ${error.message}`;
  console.error(JSON.stringify(line));
}
