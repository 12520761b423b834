// Builds the paths of requests, so that no name can lead to another route than the one that was meant.

import { STRING, checkValue } from './arguments.js';
import { DefinitionError, invalidRequest } from './errors.js';

/** Returns the server's address without a closing slash. */
export function baseUrl(url: string | URL): string {
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (parsed?.protocol !== 'http:' && parsed?.protocol !== 'https:') {
    throw new DefinitionError('url must begin with http:// or https://');
  }
  if (parsed.username || parsed.password || parsed.search) {
    throw new DefinitionError('url takes no user, password or query; pass a key as apiKey');
  }
  return parsed.origin + parsed.pathname.replace(/\/+$/, '');
}

/** A template tag for a path below `/api/v1`. Each value becomes one segment. */
export function api(texts: TemplateStringsArray, ...names: string[]): string {
  return `/api/v1${String.raw(texts, ...names.map(segment))}`;
}

/** Returns the route of a thread's file. A relative path starts at `/workspace`, as it does for the agent. */
export function filePath(thread: string, path: string): string {
  checkValue('the path', path, STRING);
  const absolute = path.startsWith('/') ? path : `/workspace/${path}`;
  const names = absolute.split('/').filter((name) => name !== '' && name !== '.');
  return api`/threads/${thread}/files/` + names.map(segment).join('/');
}

function segment(name: string): string {
  checkValue('an id or a name', name, STRING);
  // A URL's parser resolves dots even where they are percent-encoded.
  if (name === '' || name === '.' || name === '..') {
    throw invalidRequest(`${JSON.stringify(name)} cannot be an id or a part of a path`);
  }
  return encodeURIComponent(name);
}
