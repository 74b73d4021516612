// The moments of a stop, and its times in the order in which a stop meets them. plan.ts fits the first times to a service.

/** stop.ts opens with their order. The manual and the line "shutdown finished" use the same names. */
export type Moment =
  /** Readiness fails, `onDrain` starts, and each HTTP/1 reply closes its connection. */
  | "started"
  /** No router should send any more, and `onStopListening` starts. */
  | "delayEnded"
  /** The ports close, and so does each connection once it is idle. */
  | "closing"
  /** The service's own listeners get the signal. */
  | "passedOn"
  /** The signal has come again, with none of those listeners left. */
  | "handedBack"
  /** What is still open is destroyed. */
  | "cutOff"
  | "onClose"
  | "finished";

/** When each moment was first reached, by `performance.now()`. */
export type Moments = ReadonlyMap<Moment, number>;

/** Kubernetes sends SIGKILL 30 s after the signal. */
export const DEFAULT_TIMEOUT_MS = 25_000;
/** Cloud Run's grace period is fixed. */
export const CLOUD_RUN_GRACE_MS = 10_000;
/** A known grace period is not used up: the signal may have come late, and the exit takes time too. */
export const MAX_MARGIN_TO_SIGKILL_MS = 5000;

/** The quiet after which every router is taken to have heard that the pod is going. */
export const USUAL_DELAY_MS = 5000;
/** The same behind a balancer that probes. It needs no more, since it goes on sending until it has seen readiness fail. */
export const POLLED_DELAY_MS = 2000;
/** Outside a pod, our own waits end by this time. HAProxy drops a server within 6 s by default, and Docker kills at 10 s. */
export const OUTSIDE_POD_WAIT_MS = 7000;
/** The share of `timeoutMs` that may go to waiting for others: for callers to leave, or for a long poll to end. */
export const WAITING_SHARE = 3 / 5;
/** A request this close to the end of the delay suggests that the next one was refused. */
export const LAST_MOMENTS_MS = 1000;
/** npm, shells and init programs pass a signal on, and the process gets the original too. */
export const REPEAT_WINDOW_MS = 1000;

/** How long an idle connection may still be used once. By default Node keeps one for as long. */
export const IDLE_GRACE_MS = 5000;
/** The wait, once the ports have closed, for what may never happen, such as the rest of half a request. */
export const SHORT_WAIT_MS = 5000;
/** Even where idle connections get no time, one that has only just opened needs some to send its request. */
export const FIRST_REQUEST_MS = 1000;
/** A caller that has had its last reply, and has sent nothing for this long, will not cause a reset if we close. */
export const SILENCE_MS = 1000;
/** The same for HTTP/2, whose clients send pings and window updates at longer intervals. */
export const HTTP2_SILENCE_MS = 5000;
/** Some handlers never end their response once the caller has gone, so the wait for one is short, unless it may be writing. */
export const HANG_UP_WAIT_MS = 3000;
/** A stop that takes longer than this after the ports have closed says in the log what it is waiting for. */
export const EXPLAIN_WAIT_AFTER_MS = 3000;
/** Some changes have no event, such as a reply that turns out to be an event stream, or a caller's acknowledgement. */
export const POLL_MS = 50;
/** Thousands of connections take a while to look through, so a stop pauses between looks, for up to this long. */
export const MAX_PAUSE_BETWEEN_LOOKS_MS = 250;

/** The wait for the replies that a WebSocket is owed. Just under 2 s, so that a busy client has its close by then. */
export const MAX_WAIT_FOR_REPLIES_MS = 1900;
/** A phone that has lost its signal never answers a WebSocket's close, and ws would wait 30 s for it. */
export const CLOSE_REPLY_WAIT_MS = 5000;
/** The least time that the service's listeners have with the signal, to say goodbye in their own words. */
export const LISTENERS_HEAD_START_MS = 1000;
/** The most that `onClose` waits for those listeners, which may be stopping a worker that needs the database. */
export const MAX_WAIT_FOR_LISTENERS_MS = 5000;
/** Lets a goodbye that is said at the cut-off leave the process. */
export const GOODBYE_MS = 250;

/** The share of the time after the delay that is kept for `onClose`, or for listeners that end the process. */
export const CLEAN_UP_SHARE = 1 / 4;
/** The share that is kept if only the exit is left to do. */
export const EXIT_SHARE = 1 / 20;
/** Closing pools takes no longer in a long stop than in a short one. */
export const MAX_CLEAN_UP_MS = 5000;
/** A hook that hangs leaves this long to each step after it. */
export const MAX_RESERVE_PER_HOOK_MS = 1000;
