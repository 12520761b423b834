// Moving between the cards that wait. A card never takes the focus by itself, so no letter that was meant for a
// message can approve anything.

/** @param {KeyboardEvent} event */
export const isShortcut = ({ target, ctrlKey, metaKey, altKey }) =>
  !(ctrlKey || metaKey || altKey) && !(target instanceof Element && target.closest('input, textarea, select, dialog'));

/** @param {number} step */
export function focusCard(step) {
  const cards = /** @type {HTMLElement[]} */ ([...document.querySelectorAll('.card')]);
  const at = cards.findIndex((card) => card.contains(document.activeElement));
  cards[at < 0 ? 0 : at + step]?.focus();
}

/** @param {KeyboardEvent} event */
export function moveBetweenCards(event) {
  // Who types beside a message field may believe that it has the focus, and "okay" has a K and then an A.
  const isStray = document.querySelector('.composer') && !document.activeElement?.closest('.card');
  if (isStray || !isShortcut(event)) return;
  const step = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (step) focusCard(step);
}

/** @param {Element} card It keeps the focus when it is scrolled away. */
export function isInView(card) {
  const [own, page] = [card, card.closest('.page') ?? document.body].map((it) => it.getBoundingClientRect());
  return Math.min(own.bottom, page.bottom) - Math.max(own.top, page.top) >= Math.min(own.height, page.height) / 2;
}
