export { type MetricsOptions, registerMetrics } from "./metrics.js";
