// The text in a message.

/** @import {Message} from './types.js' */

/** @param {Message['content']} content */
export const textOf = (content) =>
  typeof content === 'string' ? content : content.map((block) => (block.type === 'text' ? block.text : '')).join('\n');

/** @param {string} text */
export const firstWords = (text) => [...text.slice(0, 400).trim().split('\n')[0]].slice(0, 100).join('');
