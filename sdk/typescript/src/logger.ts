/** Where the package reports what no caller is there to be told. `console` is one. */
export interface Logger {
  /** Gets the private server's warnings, and the worker's. */
  warn(message: string): void;
  /** Gets what a tool or a hook has thrown. */
  error(message: string, error: unknown): void;
}
