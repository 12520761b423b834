// The files that a turn would write to the person's folder: their diffs, which of them are chosen, and what stays behind.

/** @import {Pause} from '../data/pauses.js' */
/** @import {ChangeSummary, Interrupt, OfferedFile, WriteOutcome} from '../data/types.js' */
import { isCut } from '../data/offer.js';
import { count } from '../ui/format.js';
import { Component, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Fold, Loading, Problem } from '../ui/parts.js';
import { Diff, LineCounts, reveal } from '../ui/text.js';

/** A change of more files or lines than these begins folded, so that the list gives an overview. */
const MAX_UNFOLDED_FILES = 10;
const MAX_UNFOLDED_LINES = 200;
const MAX_NAMED_PATHS = 10;
const MODES = new Map([
  ['100755', 'executable'],
  ['120000', 'link'],
]);

/** @param {string} path A line break or a tab in a name is shown by its code too. */
const showPath = (path) =>
  path
    .replace(/^\/workspace\//, '')
    .split(/([\n\t])/)
    .map((part, at) => (at % 2 ? html`<mark class="unseen">U+000${part === '\n' ? 'A' : '9'}</mark>` : reveal(part)));

/**
 * @param {string[]} paths
 * @param {number} total It may be above the length of the list.
 */
function namePaths(paths, total = paths.length) {
  const named = paths.slice(0, MAX_NAMED_PATHS);
  return html`${named.map((path, at) => html`${at > 0 && ', '}<code>${showPath(path)}</code>`)}${total > named.length && `, and ${total - named.length} more`}`;
}

/** @param {OfferedFile} file Says what its lines do not show: that it is a link or a program, or stops being one. */
function modeTag({ old_mode: before, new_mode: after }) {
  if (!after || (after === before && after !== '120000')) return undefined;
  return MODES.get(after) ?? (before && `no longer ${MODES.get(before)}`);
}

/** @param {string} patch Before its first hunk, only a note in brackets says more than the file's row does. */
function withoutHeader(patch) {
  const hunksAt = patch.indexOf('\n@@') + 1 || patch.length;
  const notes = patch
    .slice(0, hunksAt)
    .split(/(?<=\n)/)
    .filter((line) => line.startsWith('['));
  return notes.join('') + patch.slice(hunksAt);
}

/**
 * `chosen` is absent while all of the files are chosen.
 * @extends {Component<{pause: Pause, interrupt: Interrupt, summary: ChangeSummary, chosen?: string[], isLocked: boolean,
 *   onChoose: (paths: string[] | undefined) => void}, {isUnfolded?: boolean, foldings: number}>}
 */
export class ChangedFiles extends Component {
  /** @type {{isUnfolded?: boolean, foldings: number}} */
  state = { foldings: 0 };

  componentDidMount() {
    const { offer, hasEnded } = this.props.pause;
    if (offer.isUnread && !hasEnded) void offer.readPage();
  }

  get #isUnfolded() {
    const { files, additions, deletions } = this.props.summary;
    return this.state.isUnfolded ?? (files <= MAX_UNFOLDED_FILES && additions + deletions <= MAX_UNFOLDED_LINES);
  }

  /** The interrupt names only the first files of a very large change, and later pages name the others. */
  get #knownPaths() {
    const { interrupt, pause } = this.props;
    return [...new Set([...(interrupt.paths ?? []), ...pause.offer.files.map(({ path }) => path)])];
  }

  /**
   * @param {string} path
   * @param {boolean} isChosen
   */
  #choose(path, isChosen) {
    const { chosen = this.#knownPaths, summary, onChoose } = this.props;
    const paths = [...chosen.filter((other) => other !== path), ...(isChosen ? [path] : [])];
    onChoose(paths.length === summary.files ? undefined : paths);
  }

  render() {
    const { pause, interrupt, summary, chosen } = this.props;
    const { offer } = pause;
    if (offer.isUnread && !pause.hasEnded) return html`<${Loading} />`;
    const chosenPaths = chosen && new Set(chosen);
    const unlisted = summary.files - offer.files.length;
    const more = offer.error ? 'Try again' : `Show more files (${unlisted.toLocaleString('en')} left)`;
    return html`${offer.files.length === 0 && html`<pre class="preview">${reveal(interrupt.preview ?? '')}</pre>`}
      ${summary.files > 1 && offer.files.length > 0 && this.#toolbar()}
      <ul class="offered" aria-label="Changed files">
        ${offer.files.map((file) => this.#row(file, chosenPaths?.has(file.path) ?? true))}
      </ul>
      <${Problem} text=${offer.error} />
      ${offer.next !== null && pause.isOpen && this.#moreButton(more, () => offer.readPage())}
      ${chosen && this.#knownPaths.length < summary.files && html`<p class="note warn">${icon('alert')}<span>Of so many files, the later ones are not chosen until you show and tick them.</span></p>`}
      ${stays(summary.ignored_paths, 'ignored')} ${stays(summary.protected_paths, 'protected')}`;
  }

  #toolbar() {
    const { summary, chosen, isLocked, onChoose } = this.props;
    const fold = () => this.setState({ isUnfolded: !this.#isUnfolded, foldings: this.state.foldings + 1 });
    return html`<div class="offer-bar">
      <label class="choice">
        <input
          type="checkbox"
          aria-label="Write all files"
          checked=${!chosen}
          indeterminate=${Boolean(chosen?.length)}
          disabled=${isLocked}
          onChange=${() => onChoose(chosen ? undefined : [])}
        />
        <span role="status">${chosen?.length ?? summary.files} of ${summary.files} chosen</span>
      </label>
      <button type="button" class="button quiet unfolds" onClick=${fold}>
        ${this.#isUnfolded ? 'Fold all' : 'Unfold all'}
      </button>
    </div>`;
  }

  /**
   * @param {OfferedFile} file
   * @param {boolean} isChosen
   */
  #row(file, isChosen) {
    const { pause, summary, isLocked } = this.props;
    const { path, change, additions, deletions, patch } = file;
    const mode = modeTag(file);
    const heading = html`<code>${showPath(path)}</code> <span class="tag ${change}">${change}</span>
      ${mode && html`<span class="tag warn">${mode}</span>`}
      <${LineCounts} added=${additions} removed=${deletions} />`;
    const lines = withoutHeader(patch);
    const canReadMore = isCut(patch) && !pause.offer.whole.has(path) && pause.isOpen;
    const draw = () =>
      html`<${Diff} patch=${`--- a\n+++ b\n${lines || '[No line changes.]'}`} />
        ${canReadMore && this.#moreButton('Show the whole diff', () => pause.offer.readWhole(path))}`;
    return html`<li key=${path} class=${isChosen ? '' : 'left-out'}>
      ${
        summary.files > 1 &&
        html`<label class="choice">
          <input
            type="checkbox"
            aria-label="Write ${path}"
            checked=${isChosen}
            disabled=${isLocked}
            onChange=${() => this.#choose(path, !isChosen)}
          />
        </label>`
      }
      <${Fold} key=${this.state.foldings} class="file" summary=${heading} draw=${draw} open=${this.#isUnfolded} />
    </li>`;
  }

  /**
   * @param {string} label
   * @param {() => void} read
   */
  #moreButton(label, read) {
    const { isReading } = this.props.pause.offer;
    return html`<button type="button" class="button quiet unfolds wide" aria-disabled=${isReading} onClick=${read}>
      ${icon(isReading ? 'spinner' : 'down')}${label}
    </button>`;
  }
}

/**
 * @param {string[]} paths
 * @param {string} cause
 */
const stays = (paths, cause) =>
  paths.length > 0 &&
  html`<p class="note stays"><span>Stays in the thread, since it is ${cause}: ${namePaths(paths)}</span></p>`;

/** @param {{outcome: WriteOutcome}} props */
export function WriteNotice({ outcome }) {
  if (outcome.type === 'changes_written') {
    const { files, paths } = outcome;
    const text = files > 0 ? `Wrote ${count(files, 'file')} to the folder: ` : 'The folder had these changes already.';
    return html`<p class="note written" role="status">
      ${icon('check')}<span>${text}${namePaths(paths, files)}</span>
    </p>`;
  }
  return html`<div class="note bad" role="alert">
    ${icon('alert')}
    <div>
      <p><strong>Not written.</strong> ${reveal(outcome.message)}</p>
      <ul class="conflicts">
        ${outcome.conflicts.map(({ path, cause }) => html`<li><code>${showPath(path)}</code>: ${reveal(cause)}</li>`)}
      </ul>
    </div>
  </div>`;
}
