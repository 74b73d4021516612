export { addHealthService, type HealthServiceOptions } from "./service.js";
