// A thread's files: a folder, and a preview of one file in it.

/** @import {Conversation} from '../data/conversation.js' */
/** @import {Place, Preview} from '../data/files.js' */
import { filePath, threadPath } from '../data/api.js';
import { download, open } from '../data/files.js';
import { lastName, size } from '../ui/format.js';
import { html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Action, Empty, Load, Picture } from '../ui/parts.js';
import { fileLink } from '../ui/route.js';
import { Output, reveal } from '../ui/text.js';

/** @param {{conversation: Conversation, path: string}} props */
export function Files({ conversation: { id, version }, path }) {
  const draw = (/** @type {Place} */ place) =>
    html`<div class="panes ${place.file ? 'chosen' : ''}">
      <div class="list">${listing(id, place)}</div>
      <div class="detail">
        ${place.file ? preview(id, place.file, place.folder) : html`<${Empty} symbol="file" title="No file is open">Choose one to see it here.<//>`}
      </div>
    </div>`;
  return html`<${Load} name=${id} version="${path} ${version}" read=${() => open(id, path)} draw=${draw} />`;
}

/**
 * @param {string} thread
 * @param {Place} place
 */
function listing(thread, { folder, entries, isCut, file }) {
  const names = folder.split('/').filter(Boolean);
  const archive = () => download(`${threadPath(thread)}/archive`, `${lastName(folder)}.tar.gz`, { path: folder });
  return html`<div class="bar">
      <nav class="crumbs" aria-label="Folder">
        ${names.map((name, at) => html`<a href=${fileLink(thread, names.slice(0, at + 1).join('/'))}>${reveal(name)}</a>`)}
      </nav>
      <${Action} class="bare" symbol="download" label="Download the folder" run=${archive} />
    </div>
    <ul class="rows">
      ${entries.map(
        ({ path, kind, size: bytes }) =>
          html`<li key=${path}>
            <a href=${fileLink(thread, path)} aria-current=${path === file?.path ? 'page' : undefined}>
              ${icon(kind === 'folder' ? 'folder' : 'file')}<span class="title">${reveal(lastName(path))}</span>
              <span class="facts">${kind === 'file' ? size(bytes) : kind}</span>
            </a>
          </li>`,
      )}
      ${entries.length === 0 && html`<li class="none">This folder is empty.</li>`}
      ${isCut && html`<li class="none">There are more. Download the folder to get them all.</li>`}
    </ul>`;
}

/**
 * @param {string} thread
 * @param {Preview} file
 * @param {string} folder
 */
function preview(thread, file, folder) {
  const { path, image, text } = file;
  const name = lastName(path);
  return html`<div class="bar">
      <a class="button bare back" href=${fileLink(thread, folder)}>${icon('chevron')}<span>Back to the folder</span></a>
      <h2 class="title">${reveal(name)}</h2>
      <span class="facts">${size(file.size)}</span>
      <span class="spacer" />
      <${Action} symbol="download" label="Download" run=${() => download(filePath(thread, path), name)} />
    </div>
    ${
      image
        ? html`<div class="canvas"><${Picture} key=${image} blob=${image} label=${name} /></div>`
        : text === undefined
          ? html`<${Empty} symbol="file" title="No preview">It is too large, or neither text nor an image.<//>`
          : html`<${Output} text=${text} />`
    }`;
}
