// JSON whose large integers keep their digits. A rounded id would be shown, and sent with an edit, as another one.

const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);

/** @type {(name: string, value: unknown, context?: {source?: string}) => unknown} */
const keepDigits = (_, value, { source } = {}) =>
  rawJSON && source && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(source) : value;

/** @param {string} text */
export const parse = (text) => JSON.parse(text, /(?<!["\d])\d{16}/.test(text) ? keepDigits : undefined);
