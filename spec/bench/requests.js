// What the library costs the application's own requests, and the memory that the watchdog adds.
import { worker } from "../support/processes.js";
import { run as compare, SERVER } from "./probes.js";
import { median, megabytes } from "./tools.js";

const STARTS = 9;

async function rssOf(library) {
  const server = await worker(SERVER, { library });
  server.stop();
  return server.rss;
}

export async function run() {
  // "createHealth alone" touches no request, so its ratio shows the noise.
  const libraries = [
    "bare",
    "createHealth alone",
    "drain",
    "attach and drain",
    "adopt",
    "adopt, after a probe",
    "attach and drain, after resume()",
    "watchdog",
  ];
  await compare([{ stack: "node:http", count: 10, kind: "plain", path: "/orders", target: 1.05, libraries }]);

  const added = [];
  while (added.length < STARTS) added.push((await rssOf("watchdog")) - (await rssOf("createHealth alone")));
  console.log(`The watchdog adds ${megabytes(median(added))} MB of RSS`);
}
