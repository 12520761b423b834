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
  const step = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (step && isShortcut(event)) focusCard(step);
}
