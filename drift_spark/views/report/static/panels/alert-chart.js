// The chart of an alert's main figure. alert_charts.py computes it from the evidence that the message is rendered from.

const isProportion = ({ measure }) => measure === "row_proportion" || measure === "value_proportion";

/** Return a value of each of `alerts` in a list indexed by window, with null for a window without one of them. */
function listAlertValues(alerts, getValue) {
  const valueByWindow = new Map(alerts.map((alert) => [alert.window, getValue(alert)]));
  return report.windows.map((_, windowIndex) => valueByWindow.get(windowIndex) ?? null);
}

/** Create a `Line` with a point at the observed figure of each of `alerts`, which must have a chart. */
function createObservedLine(alerts, label) {
  const values = listAlertValues(alerts, ({ chart }) => chart.observed);
  const texts = listAlertValues(alerts, ({ chart }) => chart.observed_text);
  return { label, values, texts, color: "critical", style: "points" };
}

/** Create a `Line` through the expected figures of `alerts`, which must have a chart. */
function createExpectedLine(alerts, label) {
  const values = listAlertValues(alerts, ({ chart }) => chart.expected);
  const texts = listAlertValues(alerts, ({ chart }) => chart.expected_text);
  return { label, values, texts, color: "expected" };
}

/** Create a level `Line` at an alert's reference figure, in every window of the alert's baseline. */
function createReferenceLine({ chart, window: alertWindowIndex }) {
  const versions = monitorData.segments[WHOLE_TABLE_INDEX].baseline_version;
  const repeatValue = (value) => versions.map((version) => (version === versions[alertWindowIndex] ? value : null));
  const values = repeatValue(chart.expected);
  const texts = repeatValue(chart.expected_text);
  return { label: chart.expected_label, values, texts, color: "muted", style: "dashed" };
}

/** Create the `Line`s of a history. `alertTexts` is indexed by window, and takes precedence in the legend. */
function createHistoryLines({ label, values, lows, highs }, alertTexts = []) {
  const line = { label, values, texts: alertTexts, color: "series" };
  if (!lows) return [line];
  const texts = lows.map((low, windowIndex) => alertTexts[windowIndex] ?? formatInterval(low, highs[windowIndex]));
  return [...createBandLines(lows, highs), { ...line, texts }];
}

/** Create the `Line`s of the observed figures. If the history measures the same, the legend shows each figure once. */
function createMeasuredLines(chart, alerts) {
  const history = monitorData.histories[chart.history];
  const observedLine = createObservedLine(alerts, chart.pooled_since ? "Alert, on pooled windows" : "Alert");
  if (!history) return [observedLine];
  if (chart.pooled_since || !history.is_same_quantity) return [...createHistoryLines(history), observedLine];
  return [...createHistoryLines(history, observedLine.texts), { ...observedLine, texts: null }];
}

function haveSameQuantity(left, right) {
  const isPooled = (chart) => chart.pooled_since != null;
  const keys = ["title", "history", "basis"];
  return keys.every((key) => left[key] === right[key]) && isPooled(left) === isPooled(right);
}

/** Render the chart of `alert`, with a point for each of the panel's `alerts` that measures the same quantity. */
function renderAlertChart(view, alert, alerts) {
  const { chart } = alert;
  const similarAlerts = alerts.filter((other) => other.chart && haveSameQuantity(chart, other.chart));
  const expectedLine =
    chart.basis === "reference" ? createReferenceLine(alert) : createExpectedLine(similarAlerts, chart.expected_label);
  return renderChart(view, {
    id: `${alert.kind}-chart`,
    title: chart.title,
    lines: [...createMeasuredLines(chart, similarAlerts), expectedLine],
    startsAtZero: chart.measure !== "median",
    formatValue: isProportion(chart) ? formatProportion : formatNumber,
    formatTick: isProportion(chart) ? formatShortPercent : formatNumber,
  });
}
