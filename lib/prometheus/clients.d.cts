// The little that we use of either client. Importing their own types would make both of them required.
type Labels = Record<string, string>;

interface Metric {
  set(labels: Labels, value: number): void;
  inc(labels: Labels, by?: number): void;
  observe(labels: Labels, value: number): void;
  remove(labels: Labels): void;
  reset(): void;
}

export type Client = Record<
  "Counter" | "Gauge" | "Histogram",
  new (
    settings: object & ThisType<Metric>,
  ) => Metric
> & {
  Registry: new () => object;
  register: { registerMetric(metric: never): unknown; getSingleMetric(name: string): unknown };
};

/** Those that are installed. */
export const clients: readonly Client[];
