// Line icons on a grid of 16. They only decorate: what one means is said in words beside it.

import { html } from './html.js';

const PATHS = {
  agent: 'M8 1.5v2.5M4 4h8a2 2 0 0 1 2 2v5a2 2 0 0 1-2 2H4a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2M5.75 8v1M10.25 8v1',
  alert: 'M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.01',
  anchor: 'M8 5v9.5M8 5a1.75 1.75 0 1 0 0-3.5A1.75 1.75 0 0 0 8 5M5.5 7.5h5M2.5 9.5a5.5 5 0 0 0 11 0',
  attach: 'M13 7.5 8.2 12.3a3.1 3.1 0 0 1-4.4-4.4l5-5a2.1 2.1 0 0 1 3 3L7 10.7a1 1 0 0 1-1.5-1.5l4.3-4.3',
  check: 'm3 8.5 3.25 3.25L13 4.5',
  chevron: 'm6 3.5 4.5 4.5L6 12.5',
  circle: 'M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11',
  clock: 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3l2 1.5',
  close: 'm4 4 8 8M12 4l-8 8',
  down: 'M8 3v10M3.5 8.5 8 13l4.5-4.5',
  download: 'M8 2v8M4.5 7 8 10.5 11.5 7M2.5 13.5h11',
  edit: 'm2.5 13.5.750-3.25L11 2.5 13.5 5l-7.75 7.75zM9.5 4 12 6.5',
  file: 'M9 1.75H3.5v12.5h9V5.25zM9 1.75v3.5h3.5',
  folder: 'M1.75 3.25h4.5l1.5 1.75h6.5v7.75H1.75z',
  fork: 'M4 2v12M12 2v2.5C12 8 4 7 4 11',
  half: 'M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11v11M10 3v10M12 4.5v7',
  inbox: 'M1.75 9 3.5 3h9l1.75 6v4H1.75zM1.75 9H5.5l1 1.75h3l1-1.75h3.75',
  leave: 'M6 2.5H2.5v11H6M6.5 8H14M11 5l3 3-3 3',
  menu: 'M2 4h12M2 8h12M2 12h12',
  message: 'M2 3h12v8.5H7L4 14v-2.5H2z',
  plan: 'm2 4 1.25 1.25L5.5 3M8 4h6M2 11l1.25 1.25L5.5 10M8 11h6',
  plus: 'M8 3v10M3 8h10',
  rewind: 'M2.5 2.5V6H6M2.75 6A5.6 5.6 0 1 1 2.5 9.5',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5 14 14',
  send: 'M8 13V3M3.5 7.5 8 3l4.5 4.5',
  spinner: 'M8 2.5A5.5 5.5 0 1 1 2.5 8',
  stop: 'M4.5 4.5h7v7h-7z',
  terminal: 'm2.5 4 4 4-4 4M8.5 12.5h5',
  tool: 'M8 1.75 13.5 5v6L8 14.25 2.5 11V5zM8 6a2 2 0 1 0 0 4 2 2 0 0 0 0-4',
  trash: 'M2.5 4h11M6 4V2.25h4V4M4 4l.5 9.75h7L12 4',
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  html`<svg class="icon icon-${name}" viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
