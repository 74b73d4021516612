// With SLOW_START, the service needs 3 s to find out that it cannot serve.
export async function register() {
  if (process.env.NEXT_RUNTIME !== "nodejs" || !process.env.SLOW_START) return;
  await new Promise((resolve) => setTimeout(resolve, 3000));
  // Not an import, which would bring the preload into the run that must be without it.
  const key = Object.getOwnPropertySymbols(process).find(({ description }) =>
    description?.startsWith("kube-healthz.register@"),
  );
  process[key]?.readiness.add("search", () => false);
}
