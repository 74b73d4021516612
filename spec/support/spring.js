// Real Spring applications on loopback, from the Maven project in spec/interop/spring.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { launch } from "./processes.js";
import { started } from "./real-servers.js";

const PROJECT = fileURLToPath(new URL("../interop/spring/", import.meta.url));
const SMALL_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"];

export function buildSpring() {
  execFileSync("mvn", ["--quiet", "--batch-mode", "package"], { cwd: PROJECT, stdio: "inherit" });
}

/** `name` is a module of the project: registry, gateway or admin. */
export function startSpring(name, url, properties) {
  const { hostname, port } = new URL(url);
  const all = {
    "spring.main.banner-mode": "off",
    "server.address": hostname,
    "server.port": port,
    "eureka.instance.hostname": hostname,
    "eureka.instance.ip-address": hostname,
    ...properties,
  };
  const args = Object.entries(all).map(([key, value]) => `--${key}=${value}`);
  const program = launch("java", [...SMALL_JVM, "-jar", `${name}/target/app.jar`, ...args], { cwd: PROJECT });
  return started(program, /Started (Registry|Gateway|Admin) in/);
}

/** `zone` is the cluster's URLs; without it, the node stands alone. `properties` replaces the quick timings. */
export function startEureka(url, { zone, properties = { "spring.profiles.active": "quick" } } = {}) {
  return startSpring("registry", url, {
    "eureka.client.register-with-eureka": zone !== undefined,
    "eureka.client.fetch-registry": zone !== undefined,
    "eureka.client.service-url.defaultZone": zone ?? url,
    ...properties,
  });
}
