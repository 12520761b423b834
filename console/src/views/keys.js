// Which keys are shortcuts, and moving between the cards that wait. A card never takes the focus by itself, and a letter
// in a run of text is no shortcut. So no key that was meant for a field can decide anything.

/** A letter that follows another within this time is part of the same text. */
const TYPING_GAP_MS = 1500;

/** When a character was last typed that was not a shortcut, in a field or anywhere else. */
let typedAt = -Infinity;
let usesKeyboard = false;

/** Whether the person's last input was a key, and not the pointer. */
export const isUsingKeyboard = () => usesKeyboard;

/** @param {KeyboardEvent} event */
export function isShortcut({ target, ctrlKey, metaKey, altKey, timeStamp }) {
  const isInField = target instanceof Element && target.closest('input, textarea, select, dialog');
  return !(ctrlKey || metaKey || altKey || isInField) && timeStamp - typedAt > TYPING_GAP_MS;
}

/** Those that can still be decided or undone. */
const openCards = () => /** @type {HTMLElement[]} */ ([...document.querySelectorAll('.card:not(.closed)')]);

/** @param {number} step 1 for the next card and -1 for the one before. From outside any card, it is the first. */
export function focusCard(step) {
  const current = document.activeElement?.closest('.card');
  if (!current) return openCards()[0]?.focus();
  const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const beyond = openCards().filter((card) => current.compareDocumentPosition(card) & side);
  beyond.at(step > 0 ? 0 : -1)?.focus();
}

/** @param {KeyboardEvent} event */
function moveBetweenCards(event) {
  // Who types beside a message field may believe that it has the focus, and "kale" has a K and then an A.
  const isStray = document.querySelector('.composer') && !document.activeElement?.closest('.card');
  const step = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (!step || isStray || !isShortcut(event)) return;
  event.preventDefault();
  focusCard(step);
}

/** @param {KeyboardEvent} event A shortcut has had its default prevented. */
function noteTyping({ key, ctrlKey, metaKey, defaultPrevented, isComposing, timeStamp }) {
  const leavesField = key === 'Escape' || key === 'Tab' || (key === 'Enter' && (ctrlKey || metaKey));
  const isText = isComposing || [...key].length === 1 || key === 'Backspace';
  if (leavesField && !isComposing) typedAt = -Infinity;
  else if (isText && !defaultPrevented) typedAt = timeStamp;
}

export function listenToKeys() {
  addEventListener('keydown', () => (usesKeyboard = true), { capture: true });
  addEventListener('keydown', (event) => {
    // Autofill sends events that have no key.
    if (!event.key) return;
    moveBetweenCards(event);
    noteTyping(event);
  });
  addEventListener('pointerdown', () => {
    usesKeyboard = false;
    typedAt = -Infinity;
  });
}

/** @param {Element} card It keeps the focus when it is scrolled away. */
export function isInView(card) {
  const own = card.getBoundingClientRect();
  const page = (card.closest('.page') ?? document.body).getBoundingClientRect();
  return Math.min(own.bottom, page.bottom) - Math.max(own.top, page.top) >= Math.min(own.height, page.height) / 2;
}
