// A strip is one row of a heat map, with a cell for each window. Shade shows the PSI; height and shape show the status.
// A cell is {layer, shape, color}. Where windows outnumber pixels, the cell with the higher layer is drawn on top.

const STRIP_HEIGHT = 22;
const MAX_WINDOWS_WITH_GAPS = 90;
/** The rectangles of each cell shape. The keys are also CSS class names. */
const CELL_SHAPES = {
  evaluated: [{ top: 6, height: 10 }],
  flagged: [{ top: 1, height: 20 }],
  broken: [
    { top: 1, height: 5 },
    { top: 16, height: 5 },
  ],
  unevaluated: [{ top: 10, height: 2 }],
  below: [{ top: 18, height: 3 }],
};
const SEGMENT_DRIFT_CELL = { layer: 9, shape: "below", color: "heat-2" };

/** Return the cell of one result, or null for a window without a result. */
function getResultCell(statusCode, psi) {
  const status = getStatusName(statusCode);
  const shadeIndex = report.heat_steps.filter((step) => psi >= step).length;
  if (status === "no_result") return null;
  if (status === "ok") return { layer: 1 + shadeIndex, shape: "evaluated", color: `calm-${shadeIndex}` };
  if (status === "drift") return { layer: 10 + shadeIndex, shape: "flagged", color: `heat-${shadeIndex}` };
  if (getLabel(status).tone === "critical") return { layer: 20, shape: "broken", color: "ink" };
  return { layer: 0, shape: "unevaluated", color: "muted" };
}

function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Draw one path per layer. As SVG, the strip adapts to page width, colour scheme and printing without a redraw. */
function renderStripSvg(view, getCells, cellWidth) {
  const windowCount = countVisibleWindows(view);
  const pathsByLayer = [];
  for (let offset = 0; offset < windowCount; offset++) {
    const cells = getCells(view.firstIndex + offset).filter(Boolean);
    for (const { layer, shape, color } of cells) {
      pathsByLayer[layer] ??= { class: shape, style: `color:var(--${color})`, d: "" };
      for (const { top, height } of CELL_SHAPES[shape]) {
        pathsByLayer[layer].d += `M${offset} ${top}h${cellWidth}v${height}h-${cellWidth}z`;
      }
    }
  }
  const svg = createSvgElement("svg", { viewBox: `0 0 ${windowCount} ${STRIP_HEIGHT}`, preserveAspectRatio: "none" });
  for (const attributes of pathsByLayer.filter(Boolean)) svg.append(createSvgElement("path", attributes));
  return svg;
}

/** Render a strip. Each callback takes a window index; `getHash` returns the URL fragment that a click opens. */
function renderStrip(view, { getCells, renderTooltip, getHash }) {
  const windowCount = countVisibleWindows(view);
  const cellWidth = windowCount > MAX_WINDOWS_WITH_GAPS ? 1 : 0.88;
  const svg = renderStripSvg(view, getCells, cellWidth);

  function getPointerWindowIndex(event) {
    const bounds = svg.getBoundingClientRect();
    const fraction = (event.clientX - bounds.left) / bounds.width;
    return view.firstIndex + clampValue(Math.floor(fraction * windowCount), 0, windowCount - 1);
  }

  function handleClick(event) {
    location.hash = getHash(getPointerWindowIndex(event));
  }

  function handleMouseMove(event) {
    const windowIndex = getPointerWindowIndex(event);
    showTooltip(event, report.windows[windowIndex], renderTooltip(windowIndex));
  }

  const selectionOffset = view.windowIndex - view.firstIndex + cellWidth / 2;
  const attributes = {
    "aria-hidden": "true",
    style: `--chosen:${(100 * selectionOffset) / windowCount}%`,
    click: handleClick,
    mousemove: handleMouseMove,
    mouseleave: hideTooltip,
  };
  return createElement("div", attributes, svg);
}

const buildWindowHash = (params, windowIndex) => buildPageHash({ ...params, window: report.windows[windowIndex] });

/** Render a strip of results whose cells link to `linkParams`. `driftedSegmentCounts` is indexed by window. */
function renderResultStrip(view, { status, psi }, linkParams, driftedSegmentCounts = []) {
  function getCells(windowIndex) {
    const cells = [getResultCell(status[windowIndex], psi[windowIndex])];
    if (driftedSegmentCounts[windowIndex] > 0) cells.push(SEGMENT_DRIFT_CELL);
    return cells;
  }

  function renderTooltip(windowIndex) {
    const segmentCount = driftedSegmentCounts[windowIndex];
    return [
      renderBadge(getStatusName(status[windowIndex])),
      psi[windowIndex] != null && ` PSI ${formatDistance(psi[windowIndex])}`,
      segmentCount > 0 && renderNote(`Drift in ${formatCount(segmentCount, "segment")}`),
    ];
  }

  const getHash = (windowIndex) => buildWindowHash(linkParams, windowIndex);
  return renderStrip(view, { getCells, renderTooltip, getHash });
}

/** Create a table column for strips, with window labels along its header. */
function createStripColumn(view, renderCell) {
  const windowCount = countVisibleWindows(view);
  const labelsHaveTimes = report.windows[0].length > "YYYY-MM-DD".length;
  const tickCount = labelsHaveTimes ? 2 : 4;
  const tickOffsets = new Set();
  for (let tickIndex = 0; tickIndex < tickCount; tickIndex++) {
    tickOffsets.add(Math.floor((tickIndex * windowCount) / tickCount));
  }
  const header = createElement("div", { class: "axis" });
  for (const offset of tickOffsets) {
    const style = `left:${(100 * offset) / windowCount}%`;
    header.append(createElement("span", { style }, report.windows[view.firstIndex + offset]));
  }
  return { header, className: "strip", renderCell };
}

function renderShadeSamples(colorPrefix, shape) {
  const samples = [];
  for (let shadeIndex = 0; shadeIndex <= report.heat_steps.length; shadeIndex++) {
    samples.push(createElement("i", { class: shape, style: `background:var(--${colorPrefix}-${shadeIndex})` }));
  }
  return samples;
}

function renderHeatMapLegend(showsSegmentDrift = false) {
  const renderEntry = (sample, text) =>
    createElement("span", {}, createElement("span", { class: "sample" }, sample), text);
  return createElement(
    "p",
    { class: "key" },
    renderEntry(renderShadeSamples("calm", "evaluated"), "OK"),
    renderEntry(renderShadeSamples("heat", "flagged"), "Drift"),
    showsSegmentDrift && renderEntry(createElement("i", { class: "below" }), "Drift in a segment"),
    renderEntry(createElement("i", { class: "broken" }), "Column missing or retyped"),
    renderEntry(createElement("i", { class: "unevaluated" }), "Not evaluated"),
    createElement("span", {}, `Shades change at PSI ${report.heat_steps.join(", ")}`),
  );
}

function showTooltip({ clientX, clientY }, title, content) {
  const tooltip = getElement("tip");
  tooltip.replaceChildren(createElement("b", {}, title), createElement("div", {}, content));
  tooltip.hidden = false;
  const maxLeft = innerWidth - tooltip.offsetWidth - 20;
  tooltip.style.left = `${clampValue(clientX + 12, 4, maxLeft)}px`;
  tooltip.style.top = `${clientY - tooltip.offsetHeight - 12}px`;
}

function hideTooltip() {
  getElement("tip").hidden = true;
}
