/** What was still open at the cut-off. */
export interface CutOff {
  /** HTTP requests and HTTP/2 streams. */
  requests: number;
  /** Upgraded sockets, and those with half a request. */
  otherConnections: number;
  /** grpc-js does not say how many calls a server has. */
  grpcServers: number;
  /** Promises that were given to `track`. */
  tracked: number;
}

/** Empties one server without failing a request. There is one kind for each kind of server. */
export interface Drain {
  /** The delay begins. The server must go on serving. */
  begin?(): void;
  isListening?(): boolean;
  /** Stops listening at once, and resolves when the last connection is gone. */
  close(idleGraceMs: number | undefined): Promise<void>;
  /** Destroys what is left, and counts what that loses. */
  cutOff(count: CutOff): void;
  uninstall?(): void;
}
