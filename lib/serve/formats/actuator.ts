import type { CheckResult, Report } from "../../engine/types.js";
import { describeError } from "../../log/errors.js";
import { maskData } from "../../log/mask.js";
import { isPlainObject } from "../../support/options.js";
import type { Endpoint } from "../endpoint.js";
import type { Probe, Reply } from "../reply.js";
import type { Route } from "../routes.js";

const ACTUATOR_TYPE = "application/vnd.spring-boot.actuator.v3+json";
const LINKS = { self: "", health: "/health", info: "/info" };

/** Whether a failing check stands for a choice to take no traffic, and not for a fault. */
type IsOutOfService = (name: string) => boolean;

/** The part of Spring Boot 3's Actuator that Spring Boot Admin reads. */
export const ACTUATOR_PARTS = ["", "/info", "/health", "/health/readiness", "/health/liveness"] as const;
export type ActuatorPart = (typeof ACTUATOR_PARTS)[number];

export function actuatorAnswer(
  { base, part }: { base: string; part: ActuatorPart },
  endpoint: Endpoint,
  isOutOfService: IsOutOfService,
): Route["answer"] {
  const replyTo = async (probe: Probe) => {
    if (part === "/info") return json(probe, 200, endpoint.settings.info);
    if (part !== "") return health(endpoint, probe, isOutOfService);
    const link = (path: string) => ({ href: probe.baseUrl() + base + path, templated: false });
    const links = Object.entries(LINKS).map(([name, path]) => [name, link(path)]);
    return json(probe, 200, { _links: Object.fromEntries(links) });
  };
  return (_url, probe) => void replyTo(probe).then((reply) => probe.reply(reply));
}

async function health(endpoint: Endpoint, probe: Probe, isOutOfService: IsOutOfService): Promise<Reply> {
  const report = await endpoint.checks.runAll({ req: probe.req, userAgent: probe.userAgent, isProbe: true });
  const body = render(report, endpoint.trusts(probe), isOutOfService);
  return json(probe, body.status === "UP" ? 200 : 503, body);
}

function render({ checks }: Report, isTrusted: boolean, isOutOfService: IsOutOfService) {
  const statusOf = ({ name, status }: CheckResult) => {
    if (status === "fail") return isOutOfService(name) ? "OUT_OF_SERVICE" : "DOWN";
    return status === "excluded" ? "UNKNOWN" : "UP";
  };
  const component = (check: CheckResult) =>
    [check.name, { status: statusOf(check), details: isTrusted ? detailsOf(check) : undefined }] as const;
  const statuses = new Set<string>(checks.map(statusOf));
  return {
    status: ["DOWN", "OUT_OF_SERVICE"].find((status) => statuses.has(status)) ?? "UP",
    components: Object.fromEntries(checks.map(component)),
  };
}

/** Spring's details are always an object, and hold the reason as `error`. */
function detailsOf({ error, details }: CheckResult): object | undefined {
  if (!error && details === undefined) return undefined;
  const masked = maskData(details);
  return {
    ...(isPlainObject(masked) ? masked : { value: masked }),
    ...(error && { error: describeError(error) }),
  };
}

function json({ accept = "" }: Probe, status: number, body: object): Reply {
  const wantsPlainJson = /application\/json/i.test(accept) && !/vnd\.spring-boot/i.test(accept);
  return { status, type: wantsPlainJson ? "application/json" : ACTUATOR_TYPE, body: JSON.stringify(body) };
}
