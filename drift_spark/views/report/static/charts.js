// Line charts by window, drawn with uPlot. A click selects a window, and a drag zooms.
// A plot's x values are offsets from `view.firstIndex`.

/**
 * @typedef {object} Line
 * @property {string} [label] The legend text. A line without one is not in the legend.
 * @property {Array<?number>} values Indexed by window.
 * @property {Array<?string>} [texts] The legend text of each value, where the default format does not apply.
 * @property {string} color The name of a CSS variable in theme.css.
 * @property {"dashed"|"dotted"|"points"|"rings"|"edge"} [style] Two leading "edge" lines enclose a shaded band.
 */

const FONT_FAMILY = getComputedStyle(document.body).fontFamily;
const TICK_STEPS = [1, 2, 3, 7, 14, 28, 56, 84, 168, 336, 672, 1344];
const LOG_TICKS = [0, 0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 50];
const DASH_PATTERNS = { dashed: [6, 4], dotted: [2, 3] };
const MIN_DRAG_PIXELS = 6;
const UPLOT_ASINH_SCALE = 4;

const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const isMarkerStyle = (style) => style === "points" || style === "rings";

/** Return the indices of values with a gap on both sides. No line passes through them, so each needs a point. */
function findIsolatedIndices(values) {
  const indices = [];
  for (const [index, value] of values.entries()) {
    if (value != null && values[index - 1] == null && values[index + 1] == null) indices.push(index);
  }
  return indices;
}

function buildSeriesOptions({ values, color, style }) {
  const stroke = getColor(color);
  if (isMarkerStyle(style)) {
    const fill = style === "rings" ? getColor("card") : stroke;
    return { stroke, paths: () => null, points: { show: true, size: 6, width: 1, fill } };
  }
  if (style === "edge") return { stroke, width: 0, points: { show: false } };
  if (style in DASH_PATTERNS) {
    const dash = DASH_PATTERNS[style].map((length) => length * devicePixelRatio);
    return { stroke, dash, width: 1.25, spanGaps: true, points: { show: false } };
  }
  return { stroke, width: 1.5, points: { show: true, size: 4, fill: stroke, filter: findIsolatedIndices(values) } };
}

function buildAxisOptions(view, { formatTick = formatNumber, isLogarithmic }) {
  const commonOptions = { font: `11px ${FONT_FAMILY}`, stroke: getColor("muted"), ticks: { show: false } };
  const xAxis = {
    ...commonOptions,
    size: 28,
    gap: 9,
    grid: { show: false },
    incrs: TICK_STEPS,
    space: report.windows[0].length * 7 + 16,
    values: (_, offsets) => offsets.map((offset) => report.windows[view.firstIndex + offset] ?? ""),
  };
  const yAxis = {
    ...commonOptions,
    size: 50,
    grid: { stroke: getColor("line"), width: 1 },
    values: (_, ticks) => ticks.map(formatTick),
  };
  if (isLogarithmic) {
    yAxis.splits = (plot) => LOG_TICKS.filter((tick) => tick <= plot.scales.y.max);
    yAxis.filter = (_, ticks) => ticks;
  }
  return [xAxis, yAxis];
}

function buildScaleOptions(view, { startsAtZero, isLogarithmic }) {
  // Each `||` supplies a fallback for a range that would otherwise be empty.
  function computeYRange(_, min, max) {
    if (startsAtZero) {
      const paddingFactor = isLogarithmic ? 1.3 : 1.1;
      return [0, max * paddingFactor || 0.01];
    }
    const margin = (max - min) * 0.1 || Math.abs(max) * 0.05 || 1;
    return [min - margin, max + margin];
  }

  const x = { time: false, range: [-0.5, countVisibleWindows(view) - 0.5] };
  const y = { range: computeYRange };
  if (isLogarithmic) {
    y.distr = UPLOT_ASINH_SCALE;
    y.asinh = 0.1;
  }
  return { x, y };
}

/** Return `{windowIndex, version}` for each visible window, after the first, in which the baseline version changes. */
function findBaselineChanges(view) {
  const changes = [];
  let previousVersion = null;
  for (const [windowIndex, version] of monitorData.segments[WHOLE_TABLE_INDEX].baseline_version.entries()) {
    if (version == null) continue;
    const hasChanged = previousVersion != null && version !== previousVersion;
    if (hasChanged && windowIndex > view.firstIndex && windowIndex <= view.lastIndex) {
      changes.push({ windowIndex, version });
    }
    previousVersion = version;
  }
  return changes;
}

/** Draw the incident's windows, each baseline change and the selected window behind the lines. */
function drawBackground(plot, view) {
  const { ctx: context, bbox: bounds } = plot;

  function toCanvasX(windowPosition) {
    const visiblePosition = clampValue(windowPosition, view.firstIndex - 0.5, view.lastIndex + 0.5);
    return plot.valToPos(visiblePosition - view.firstIndex, "x", true);
  }

  function drawVerticalLine(x, color, dashPattern) {
    context.strokeStyle = getColor(color);
    context.setLineDash(dashPattern);
    context.stroke(new Path2D(`M${x} ${bounds.top}v${bounds.height}`));
  }

  context.save();
  if (view.incidentRange) {
    const left = toCanvasX(view.incidentRange.firstIndex - 0.5);
    const right = toCanvasX(view.incidentRange.lastIndex + 0.5);
    context.fillStyle = getColor("incident");
    context.fillRect(left, bounds.top, right - left, bounds.height);
  }
  context.lineWidth = devicePixelRatio;
  context.fillStyle = getColor("muted");
  context.font = `${11 * devicePixelRatio}px ${FONT_FAMILY}`;
  context.textAlign = "center";
  context.textBaseline = "bottom";
  for (const { windowIndex, version } of findBaselineChanges(view)) {
    const x = toCanvasX(windowIndex - 0.5);
    drawVerticalLine(x, "muted", [3, 3]);
    context.fillText(`Baseline ${version}`, x, bounds.top);
  }
  drawVerticalLine(toCanvasX(view.windowIndex), "accent", []);
  context.restore();
}

/** Render the legend's entries, with each line's value at `windowIndex`. */
function renderLegendEntries(view, { lines, formatValue = formatNumber }, windowIndex) {
  const entries = [createElement("span", { class: "when" }, report.windows[windowIndex])];
  for (const { label, values, texts, color, style = "solid" } of lines) {
    if (!label) continue;
    const sample = createElement("i", { class: style, style: `color:var(--${color})` });
    const defaultText = isMarkerStyle(style) ? null : formatValue(values[windowIndex]);
    const text = texts?.[windowIndex] || defaultText;
    entries.push(createElement("span", {}, sample, label, text && createElement("b", {}, text)));
  }
  if (view.incidentRange) entries.push(createElement("span", {}, createElement("i", { class: "span" }), "Incident"));
  return entries;
}

/** Return the window under the cursor, or the selected window if the cursor is outside the plot. */
function getCursorWindowIndex(plot, view) {
  return plot.cursor.idx == null ? view.windowIndex : view.firstIndex + plot.cursor.idx;
}

function zoomToDraggedRange(plot, view) {
  const { left, width } = plot.select;
  if (!width) return;

  function toWindowIndex(pixelX) {
    const offset = Math.round(plot.posToVal(pixelX, "x"));
    return view.firstIndex + clampValue(offset, 0, view.lastIndex - view.firstIndex);
  }

  zoomToRange(view, toWindowIndex(left), toWindowIndex(left + width));
}

function drawPlot(container, legend, view, chartOptions) {
  function updateLegend(plot) {
    legend.replaceChildren(...renderLegendEntries(view, chartOptions, getCursorWindowIndex(plot, view)));
  }

  const lines = chartOptions.lines.map((line) => ({ ...line, values: sliceVisibleValues(view, line.values) }));
  const hasBand = lines[0]?.style === "edge";
  const plotOptions = {
    width: container.clientWidth,
    height: chartOptions.height,
    padding: [16, 34, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: true, setScale: false, dist: MIN_DRAG_PIXELS }, points: { show: false } },
    scales: buildScaleOptions(view, chartOptions),
    axes: buildAxisOptions(view, chartOptions),
    series: [{}, ...lines.map(buildSeriesOptions)],
    bands: hasBand ? [{ series: [1, 2], fill: getColor("band") }] : [],
    hooks: {
      drawAxes: [(plot) => drawBackground(plot, view)],
      setCursor: [updateLegend],
      setSelect: [(plot) => zoomToDraggedRange(plot, view)],
    },
  };
  const xValues = Array.from({ length: countVisibleWindows(view) }, (_, offset) => offset);
  const yValues = lines.map((line) => line.values);
  const plot = new uPlot(plotOptions, [xValues, ...yValues], container);
  plot.over.addEventListener("click", () => selectWindow(getCursorWindowIndex(plot, view)));
  return plot;
}

const drawFunctionByContainer = new WeakMap();
let activePlots = [];

/** Draw every chart. A chart needs its width, so call this after insertion, and when the width or colours change. */
function drawCharts() {
  for (const plot of activePlots) plot.destroy();
  activePlots = [];
  for (const container of document.querySelectorAll(".plot")) {
    const drawChart = drawFunctionByContainer.get(container);
    activePlots.push(drawChart());
  }
}

/**
 * Render a chart's caption, legend and container, which `drawCharts` fills. Lines with no visible value are omitted.
 * `options` are {id, title, segmentIndex, lines, height, formatValue, formatTick, startsAtZero, isLogarithmic}.
 */
function renderChart(view, options) {
  const { id, title, segmentIndex = view.segmentIndex, height = 190 } = options;
  const scaleNote = options.isLogarithmic ? "logarithmic above 0.1" : null;
  const subtitle = joinParts(report.segments[segmentIndex], formatVisibleRange(view), scaleNote);
  const caption = createElement("figcaption", {}, createElement("h3", {}, title), renderSmall(subtitle));

  const hasVisibleValues = (line) => sliceVisibleValues(view, line.values).some((value) => value != null);
  const lines = options.lines.filter(hasVisibleValues);
  if (!lines.length) {
    return createElement("figure", { id }, caption, renderNotice("Nothing was measured in these windows."));
  }

  const chartOptions = { ...options, height, lines };
  const style = `height:${height}px`;
  const container = createElement("div", { class: "plot", role: "img", "aria-label": title, style });
  const legend = createElement("p", { class: "key" }, renderLegendEntries(view, chartOptions, view.windowIndex));
  drawFunctionByContainer.set(container, () => drawPlot(container, legend, view, chartOptions));
  return createElement("figure", { id }, caption, container, legend);
}

/** Create the two `Line`s that enclose a shaded band. They must be the first of their chart. */
function createBandLines(lows, highs) {
  return [highs, lows].map((values) => ({ values, color: "band", style: "edge" }));
}

/** Create a `Line` that marks `values` at the windows of `alerts`. */
function createAlertMarkers(values, alerts) {
  const alertWindows = new Set(alerts.map((alert) => alert.window));
  const alertValues = maskValues(values, (windowIndex) => alertWindows.has(windowIndex));
  return { label: "Alert", values: alertValues, color: "critical", style: "points" };
}
