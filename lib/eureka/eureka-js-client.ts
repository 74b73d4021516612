// What to tell someone who gives us a setting as eureka-js-client spells it.

const USE_SERVICE_URLS = 'give the whole URL in serviceUrls, such as "http://eureka:8761/eureka/"';

export const CLIENT_ADVICE = new Map([
  ["eureka", `${USE_SERVICE_URLS}, and the other settings beside it`],
  ...["host", "port", "servicePath", "ssl"].map((key) => [key, USE_SERVICE_URLS] as const),
  ["heartbeatInterval", "use heartbeatMs"],
  ["registryFetchInterval", "use refreshMs, of EurekaDiscovery"],
  ["requestMiddleware", "use headers or agent"],
]);

export const INSTANCE_ADVICE = new Map([
  ["dataCenterInfo", 'leave it out: it is always sent as "MyOwn"'],
  ["status", "leave it out: the status comes from the health option"],
  ["leaseInfo", "use leaseDurationMs, and the client's heartbeatMs"],
]);
