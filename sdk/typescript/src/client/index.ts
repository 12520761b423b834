// The entry `holdfast/client`. Nothing below this folder needs Node, so it also works in a browser.

export { Client } from './client.js';
export {
  ApiError,
  AuthenticationError,
  ConflictError,
  DefinitionError,
  HoldfastError,
  InvalidRequestError,
  NotFoundError,
  PermissionDeniedError,
  PreconditionFailedError,
  RateLimitError,
  ServerUnavailableError,
} from './errors.js';
export type { EventStream, WatchOptions } from './event-stream.js';
export type { ExecutionOptions } from './execution-client.js';
export type { ClientOptions } from './transport.js';
export type * from './types.js';
export type { User } from './user.js';
