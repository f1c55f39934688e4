// Keyboard focus and scrolling. Each navigation replaces the view's elements, including the focused one.

const FOCUSABLE_SELECTOR = "a[href], button, input, select";
/** An element is in view if its top edge is within this fraction of the viewport's height. */
const VISIBLE_TOP_FRACTION = 0.6;

/** Return the focused element's position: the nearest id, and its index among the controls under that id. */
function captureFocus() {
  const focusedElement = document.activeElement;
  const scope = focusedElement.closest("[id]");
  if (!scope) return null;
  const index = [...scope.querySelectorAll(FOCUSABLE_SELECTOR)].indexOf(focusedElement);
  return { scopeId: scope.id, index };
}

function restoreFocus(position) {
  const scope = position && getElement(position.scopeId);
  if (!scope) return;
  const element = scope.querySelectorAll(FOCUSABLE_SELECTOR)[position.index] ?? scope;
  element.focus({ preventScroll: true });
}

/** Scroll the element with this id to just below the header, unless it is in view or does not exist. */
function revealElement(id) {
  const element = getElement(id);
  if (!element) return;
  const headerBottom = Math.max(document.querySelector(".top").getBoundingClientRect().bottom, 0);
  const { top } = element.getBoundingClientRect();
  if (top < headerBottom || top > innerHeight * VISIBLE_TOP_FRACTION) element.scrollIntoView();
}
