export { type DiskCheckOptions, diskCheck } from "./disk.js";
export { dnsCheck } from "./dns.js";
export { type EventLoopCheckOptions, eventLoopCheck } from "./event-loop.js";
export { type HeartbeatChecker, heartbeatCheck } from "./heartbeat.js";
export { type HttpCheckOptions, httpCheck } from "./http.js";
export { type MemoryCheckOptions, memoryCheck } from "./memory.js";
export { tcpCheck } from "./tcp.js";
