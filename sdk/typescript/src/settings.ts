// The options of an agent that are the package's own, and not keys of `agent.yaml`.

import { ADDRESS, SECONDS, STRING, checkOptions, hasMethods, type Kinds } from './client/arguments.js';
import { DefinitionError } from './client/errors.js';
import { baseUrl } from './client/paths.js';
import type { Logger } from './logger.js';

const DEFAULT_MAX_CONCURRENCY = 64;
const DEFAULT_SHUTDOWN_TIMEOUT_SECONDS = 10;

/** These are the spellings of Python and of LangChain. Sent on as keys, they might put a secret into the definition. */
const MISSPELT_OPTIONS = {
  api_key: 'apiKey',
  data_dir: 'dataDir',
  max_concurrency: 'maxConcurrency',
  shutdown_timeout: 'shutdownTimeout',
  retry_for: 'retryFor',
  responseFormat: 'response_format',
};

export interface SettingOptions {
  /** The server to register on. Without it, the agent starts a private server. */
  url?: string | URL | undefined;
  /** For `url`: a key with the role `service` or `admin`. The default is `HOLDFAST_API_KEY`. */
  apiKey?: string | undefined;
  /** Where the private server keeps its data. The default is a folder for this working directory and `name`. */
  dataDir?: string | undefined;
  /** The private server's database, as a `sqlite://` or `postgres://` URL. */
  database?: string | undefined;
  /** How many functions run at once. The default is 64. */
  maxConcurrency?: number | undefined;
  /** Seconds for which closing waits for running functions, and then for the private server. The default is 10. */
  shutdownTimeout?: number | undefined;
  /** Seconds for which an outage of the server is waited out. The default is 60. */
  retryFor?: number | undefined;
  /** The default is `console`. */
  logger?: Logger | undefined;
}

const SETTING_OPTIONS: Kinds<SettingOptions> = {
  url: ADDRESS,
  apiKey: STRING,
  dataDir: STRING,
  database: STRING,
  maxConcurrency: {
    expected: 'a whole number, from 1',
    accepts: (count) => Number.isInteger(count) && Number(count) >= 1,
  },
  shutdownTimeout: SECONDS,
  retryFor: SECONDS,
  logger: { expected: 'an object with warn() and error()', accepts: (logger) => hasMethods(logger, 'warn', 'error') },
};

export interface Settings {
  url: string | undefined;
  apiKey: string | undefined;
  dataDir: string | undefined;
  database: string | undefined;
  maxConcurrency: number;
  shutdownTimeoutMs: number;
  retryFor: number | undefined;
  logger: Logger;
}

/** Parts an agent's options into the package's settings and the keys of `agent.yaml`. */
export function splitOptions(options: SettingOptions): { settings: Settings; keys: object } {
  const {
    url,
    apiKey = process.env.HOLDFAST_API_KEY,
    dataDir,
    database,
    maxConcurrency = DEFAULT_MAX_CONCURRENCY,
    shutdownTimeout = DEFAULT_SHUTDOWN_TIMEOUT_SECONDS,
    retryFor,
    logger = console,
    ...keys
  } = options;
  for (const [misspelt, option] of Object.entries(MISSPELT_OPTIONS)) {
    if (misspelt in keys) throw new DefinitionError(`${misspelt} is no key of agent.yaml; write ${option}`);
  }
  const given = { url, apiKey, dataDir, database, maxConcurrency, shutdownTimeout, retryFor, logger };
  checkOptions(given, SETTING_OPTIONS, (message) => new DefinitionError(message));
  const settings = {
    url: url === undefined ? undefined : baseUrl(url),
    apiKey,
    dataDir,
    database,
    maxConcurrency,
    shutdownTimeoutMs: shutdownTimeout * 1000,
    retryFor,
    logger,
  };
  return { settings, keys };
}
