import { expect, test } from "vitest";
import { playStops } from "../soak/stops.js";

const PLAY_MS = 30_000;

test("random stops keep the six promises", { timeout: 180_000 }, async () => {
  const endAt = performance.now() + PLAY_MS;
  const { played, failures } = await playStops(1, 12, () => performance.now() < endAt);
  expect(failures.join("\n")).toBe("");
  expect(played).toBeGreaterThanOrEqual(12);
});
