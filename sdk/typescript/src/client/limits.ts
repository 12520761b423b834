// The server's limit on a request.

/**
 * The server closes the connection on a larger JSON body, often before its refusal can be read. That would look like an
 * outage and be tried again, so such a body is not sent.
 */
export const MAX_JSON_BYTES = 32 * 1024 * 1024;

const MAX_BYTES_PER_CODE_UNIT = 3;

export function isTooLarge(json: string): boolean {
  if (json.length * MAX_BYTES_PER_CODE_UNIT <= MAX_JSON_BYTES) return false;
  return json.length > MAX_JSON_BYTES || new TextEncoder().encode(json).length > MAX_JSON_BYTES;
}
