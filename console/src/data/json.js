// JSON whose numbers keep their digits. A rounded id would be shown, and sent with an edit, as another one.

/** While it is parsed or written, an exact number is a string that begins with this, which no other text can guess. */
const MARK = `number-${crypto.getRandomValues(new Uint32Array(4)).join('-')}:`;
const MARKED = new RegExp(`"${MARK}([^"]+)"`, 'g');
/** An escape, a quote, or a number. */
const TOKENS = /\\.|"|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?/g;

/** A number that JavaScript would write differently, such as `9007199254740993` or `1.0`. */
class ExactNumber {
  #source;

  /** @param {string} source */
  constructor(source) {
    this.#source = source;
  }

  valueOf() {
    return Number(this.#source);
  }

  toJSON() {
    return MARK + this.#source;
  }
}

/**
 * @param {string} json
 * @param {(source: string) => string} replace Is given each number that is not inside a string.
 */
function replaceNumbers(json, replace) {
  let isInString = false;
  return json.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString;
    return isInString || token === '"' ? token : replace(token);
  });
}

/** @param {string} json */
export function parse(json) {
  const plain = JSON.parse(json);
  const marked = replaceNumbers(json, (source) => (String(Number(source)) === source ? source : `"${MARK}${source}"`));
  if (marked.length === json.length) return plain;
  return JSON.parse(marked, (_, value) =>
    typeof value === 'string' && value.startsWith(MARK) ? new ExactNumber(value.slice(MARK.length)) : value,
  );
}

/**
 * @param {unknown} value
 * @param {number} [indent]
 */
export const stringify = (value, indent) => JSON.stringify(value, null, indent)?.replace(MARKED, '$1');

/**
 * Whether the server would round one of the integers, since it keeps them in 64 bits.
 * @param {string} json
 */
export function hasOversizedInteger(json) {
  const fits = (/** @type {bigint} */ integer) => integer >= -(2n ** 63n) && integer < 2n ** 64n;
  return replaceNumbers(json, (source) => (/^-?\d+$/.test(source) && !fits(BigInt(source)) ? '' : source)) !== json;
}
