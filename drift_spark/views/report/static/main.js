// The entry point: render the view that the URL fragment describes, whenever the fragment changes.

const PAGE_RENDERERS = {
  overview: renderOverviewPage,
  incidents: renderIncidentsPage,
  incident: renderIncidentPage,
  features: renderFeaturesPage,
  feature: renderFeaturePage,
  segments: renderSegmentsPage,
  model: renderModelPage,
  runs: () => null, // Rendered by templates/history.html.
};
const TAB_BY_PAGE = { incident: "incidents", feature: "features" };
const KEY_ACTIONS = {
  ArrowLeft: () => moveSelection(-1),
  ArrowRight: () => moveSelection(1),
  "/": () => getElement("search")?.focus(),
};
const baseTitle = document.title;
let currentView = null;
/** The id of the element to reveal after the next render, from the `data-reveals` attribute of the clicked link. */
let pendingRevealId = null;

function renderUnknownParamNotice([name, value]) {
  let text = `This report has no ${name} “${value}”.`;
  if (name === "incident") text += ` It may be newer than the report, which was generated on ${report.generated}.`;
  return createElement("p", { class: "notice warning", role: "alert" }, text);
}

/** Update the elements that come from the template: static sections, tabs, the title and the window controls. */
function updateLayout(view) {
  for (const element of document.querySelectorAll("[data-pages]")) {
    const pages = element.dataset.pages.split(" ");
    element.hidden = !pages.includes(view.page);
  }
  const activeTab = TAB_BY_PAGE[view.page] ?? view.page;
  for (const link of document.querySelectorAll("nav [data-page]")) {
    link.href = buildPageHash({ page: link.dataset.page });
    link.ariaCurrent = link.dataset.page === activeTab ? "page" : null;
  }
  document.title = joinParts(view.incident?.title ?? view.params.feature, baseTitle);
  getElement("unknown").replaceChildren(...view.unknownParams.map(renderUnknownParamNotice));

  const windowInput = getElement("window");
  windowInput.value = report.windows[view.windowIndex] ?? "";
  windowInput.setCustomValidity("");
  const zoomSelect = getElement("zoom");
  zoomSelect.options[0].textContent = formatCount(countVisibleWindows(view), "window");
  zoomSelect.selectedIndex = 0;
}

async function renderCurrentView() {
  const hash = location.hash;
  const view = resolveView(readParams());
  const renderPage = PAGE_RENDERERS[view.page];
  const content = await renderPage(view);
  if (hash !== location.hash) return; // Another view was requested while the bins were being decoded.

  const focusPosition = captureFocus();
  const isNewPage = currentView && (currentView.page !== view.page || currentView.incident !== view.incident);
  getElement("view").replaceWith(createElement("div", { id: "view" }, content));
  explainDigests(getElement("view"));
  updateLayout(view);
  hideTooltip();
  drawCharts();
  if (isNewPage) scrollTo(0, 0);
  else restoreFocus(focusPosition);
  revealElement(pendingRevealId);
  pendingRevealId = null;
  currentView = view;
  document.body.dataset.shown = hash;
}

function handleWindowChange(event) {
  const input = event.target;
  const text = input.value.trim();
  const windowIndex = findWindowIndex(text);
  const problem = isValidPeriod(text) ? "" : `“${text}” is not a date. `;
  const errorMessage = `${problem}Type a date from ${report.windows[0]} to ${report.windows[lastWindowIndex]}.`;
  input.setCustomValidity(windowIndex < 0 ? errorMessage : "");
  if (input.reportValidity()) selectWindow(windowIndex);
}

/** Show the chosen number of windows, with a quarter of them after the selected window where possible. */
function handleZoomChange(event) {
  const windowCount = Number(event.target.value);
  const preferredLastIndex = Math.min(currentView.windowIndex + Math.floor(windowCount / 4), lastWindowIndex);
  const firstIndex = Math.max(0, preferredLastIndex - windowCount + 1);
  const lastIndex = Math.min(lastWindowIndex, firstIndex + windowCount - 1);
  zoomToRange(currentView, firstIndex, lastIndex);
}

function moveSelection(windowOffset) {
  const view = resolveView(readParams());
  selectWindow(view.windowIndex + windowOffset);
}

function handleKeyDown(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  if (!(event.key in KEY_ACTIONS)) return;
  event.preventDefault();
  KEY_ACTIONS[event.key]();
}

/** Follow a fragment link by script. In a notebook's iframe, the link would resolve against the notebook's URL. */
function handleLinkClick(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const previousHash = location.hash;
  location.hash = link.getAttribute("href");
  if (location.hash === previousHash) revealElement(link.dataset.reveals);
  else pendingRevealId = link.dataset.reveals;
}

/** Use the light colour scheme while printing, whatever the screen's scheme is. */
function setPrintMode(isPrinting) {
  document.documentElement.classList.toggle("printing", isPrinting);
  drawCharts();
}

function redrawChartsOnWidthChange() {
  let previousWidth = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth !== previousWidth) drawCharts();
    previousWidth = innerWidth;
  });
}

addEventListener("hashchange", renderCurrentView);
addEventListener("beforeprint", () => setPrintMode(true));
addEventListener("afterprint", () => setPrintMode(false));
addEventListener("keydown", handleKeyDown);
addEventListener("click", handleLinkClick);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
getElement("window").addEventListener("change", handleWindowChange);
getElement("zoom").addEventListener("change", handleZoomChange);
getElement("previous").addEventListener("click", () => moveSelection(-1));
getElement("next").addEventListener("click", () => moveSelection(1));
redrawChartsOnWidthChange();
explainDigests(document);
await renderCurrentView();
