// The model's metrics in one segment.

const VERDICT_CELLS_BY_TONE = {
  none: { layer: 0, shape: "unevaluated", color: "muted" },
  good: { layer: 1, shape: "evaluated", color: "calm-1" },
  warning: { layer: 2, shape: "evaluated", color: "heat-0" },
  critical: { layer: 3, shape: "flagged", color: "heat-3" },
};

const getVerdict = (series, windowIndex) => series.verdict[windowIndex] ?? "no_verdict";

/** Return the `{metric, description}` of each metric that is worse than its threshold, the alerting one first. */
const getDegradations = (segmentIndex, windowIndex) => monitorData.degradations[segmentIndex]?.[windowIndex] ?? [];

/** Return the metric named in the URL, or else the one that degraded in the window or the incident, or the default. */
function getSelectedMetric(view) {
  const availableMetrics = Object.keys(monitorData.performance[view.segmentIndex] ?? {});
  const [degradation] = getDegradations(view.segmentIndex, view.windowIndex);
  const candidates = [view.params.metric, degradation?.metric, view.subject?.lead.metric, report.default_metric];
  return candidates.find((metric) => availableMetrics.includes(metric)) ?? availableMetrics[0];
}

/** Render a window's verdict, which covers all metrics, with the names of those that caused it. */
function renderVerdict(segmentIndex, series, windowIndex) {
  const metricNames = getDegradations(segmentIndex, windowIndex).map(({ metric }) => getLabel(metric).text);
  const causeNote = metricNames.length > 0 && renderSmall(` worse: ${metricNames.join(", ")}`);
  return [renderBadge(getVerdict(series, windowIndex)), causeNote];
}

/** Describe the degraded metrics other than `selectedMetric`, each as a button that selects it. */
function renderOtherDegradations(view, selectedMetric) {
  const degradations = getDegradations(view.segmentIndex, view.windowIndex);
  const otherDegradations = degradations.filter(({ metric }) => metric !== selectedMetric);
  const buttons = otherDegradations.map(({ metric, description }) => [
    createElement("button", { click: () => pushParams({ metric }) }, `${description}.`),
    " ",
  ]);
  return buttons.length > 0 ? renderNote(buttons) : null;
}

const isMetricChart = (chart) => chart?.measure === "metric" || chart?.measure === "estimated_metric";
const getMetricAlerts = (view, metric) =>
  getPanelAlerts("performance", view.segmentIndex).filter((alert) => alert.metric === metric);

/**
 * Return a metric's series, with each alert's own reference figure in its window.
 * That differs from the stored reference value if the alert allows for which rows get labels.
 */
function getMetricSeries(view, metric) {
  const series = monitorData.performance[view.segmentIndex][metric];
  const chartedAlerts = getMetricAlerts(view, metric).filter((alert) => isMetricChart(alert.chart));
  const alertValues = listAlertValues(chartedAlerts, ({ chart }) => chart.expected);
  const referenceValues = series.reference_value.map((value, windowIndex) => alertValues[windowIndex] ?? value);
  return { ...series, reference_value: referenceValues };
}

function renderPerformanceChart(view, metric, height) {
  const series = getMetricSeries(view, metric);
  const alerts = getMetricAlerts(view, metric).filter(({ chart }) => !chart || isMetricChart(chart));
  const isEstimated = (windowIndex) => series.verdict[windowIndex] === "awaiting_labels";
  const markerValues = series.value.map((value, index) => (isEstimated(index) ? series.estimate[index] : value));
  const lines = [
    ...createBandLines(series.value_low, series.value_high),
    { label: "Realised", values: series.value, color: "series" },
    { label: "Estimated", values: series.estimate, color: "expected" },
    { label: "Reference", values: series.reference_value, color: "muted", style: "dotted" },
    { label: "Threshold", values: series.threshold, color: "ink", style: "dashed" },
    createAlertMarkers(markerValues, alerts),
  ];
  return renderChart(view, { id: "performance-chart", title: getLabel(metric).text, lines, height });
}

function renderPerformanceStatistics({ segmentIndex, windowIndex }, series) {
  const lowerBound = series.value_low[windowIndex];
  const upperBound = series.value_high[windowIndex];
  const interval = lowerBound == null ? NULL_TEXT : `${formatNumber(lowerBound)} to ${formatNumber(upperBound)}`;
  return renderDefinitionList([
    ["Verdict on all metrics", renderVerdict(segmentIndex, series, windowIndex)],
    ["Realised", formatNumber(series.value[windowIndex])],
    ["95% interval (shaded)", interval],
    ["Estimated", formatNumber(series.estimate[windowIndex])],
    ["Reference", formatNumber(series.reference_value[windowIndex])],
    ["Threshold", formatNumber(series.threshold[windowIndex])],
    ["Labels", formatInteger(series.n_labelled[windowIndex])],
    ["Labelled", formatProportion(series.coverage[windowIndex])],
  ]);
}

/** Render the window's note and next action, with a link to the latest verdict if that is in an earlier window. */
function renderPerformanceNote({ windowIndex }, series, windowAlerts) {
  const parts = [];
  if (series.note[windowIndex]) parts.push(`Note: ${series.note[windowIndex]}. `);
  const nextAction = series.next_action[windowIndex];
  if (nextAction && !windowAlerts.some(({ message }) => message.includes(nextAction))) parts.push(`${nextAction} `);
  const latestVerdictIndex = series.verdict.findLastIndex((verdict) => verdict && verdict !== "awaiting_labels");
  if (latestVerdictIndex >= 0 && windowIndex > latestVerdictIndex) {
    const text = `The latest verdict is of ${report.windows[latestVerdictIndex]}.`;
    parts.push(createElement("button", { click: () => selectWindow(latestVerdictIndex) }, text));
  }
  return parts.length > 0 ? renderNote(parts) : null;
}

function renderVerdictStrip(view, { segmentIndex, series }, linkParams) {
  function getCells(windowIndex) {
    const { tone } = getLabel(getVerdict(series, windowIndex));
    return [VERDICT_CELLS_BY_TONE[tone]];
  }

  return renderStrip(view, {
    getCells,
    renderTooltip: (windowIndex) => renderVerdict(segmentIndex, series, windowIndex),
    getHash: (windowIndex) => buildWindowHash(linkParams, windowIndex),
  });
}

function renderPerformancePanel(view, controls) {
  const metric = getSelectedMetric(view);
  const alerts = getPanelAlerts("performance", view.segmentIndex);
  const alertList = renderWindowAlerts(view, alerts);
  const heading = { id: "evidence", subtitle: formatSegmentAndWindow(view) };
  if (!metric) {
    const text = "This report has no metrics for this segment. If any were measured, the performance table has them.";
    return renderCard({ ...heading, title: "Model performance", controls }, alertList, renderNotice(text));
  }
  const series = getMetricSeries(view, metric);
  const windowAlerts = filterWindowAlerts(view, alerts);
  const exclusionAlerts = windowAlerts.filter(({ chart }) => chart && !isMetricChart(chart));
  const metricNames = Object.keys(monitorData.performance[view.segmentIndex]);
  const metricOptions = metricNames.map((name) => [name, getLabel(name).text]);
  const metricPicker = renderPicker("metric", "Metric", metricOptions, metric);
  return renderCard(
    { ...heading, title: getLabel(metric).text, controls: [controls, metricPicker] },
    alertList,
    renderPerformanceStatistics(view, series),
    renderOtherDegradations(view, metric),
    renderPerformanceNote(view, series, windowAlerts),
    exclusionAlerts.map((alert) => renderAlertChart(view, alert, alerts)),
    renderPerformanceChart(view, metric, 260),
  );
}

/** Render the selected metric in every segment that has it. Return null if none does. */
function renderPerformanceBySegment(view) {
  const metric = getSelectedMetric(view);
  const rows = [];
  for (const [segmentIndex, name] of report.segments.entries()) {
    const series = monitorData.performance[segmentIndex]?.[metric];
    if (series) rows.push({ segmentIndex, name, series });
  }
  if (!rows.length) return null;

  const { windowIndex } = view;
  const windowLabel = report.windows[windowIndex];
  const getLinkParams = (row) => ({
    page: "model",
    segment: getSegmentParam(row.segmentIndex),
    metric,
    window: windowLabel,
  });
  const renderName = (row) => renderPageLink(getLinkParams(row), row.name);
  const verdictColumn = createStatusColumn("Verdict", (row) => getVerdict(row.series, windowIndex));
  const table = renderTable(view, {
    id: "metric-segments",
    rows,
    rowLimit: 10,
    getRowAttributes: (row) => getSelectionAttributes(row.segmentIndex === view.segmentIndex),
    columns: [
      createNameColumn("Segment", (row) => row.name, renderName),
      { ...verdictColumn, renderCell: (row) => renderVerdict(row.segmentIndex, row.series, windowIndex) },
      createNumberColumn("Realised", (row) => row.series.value[windowIndex], formatNumber),
      createNumberColumn("Estimated", (row) => row.series.estimate[windowIndex], formatNumber),
      createNumberColumn("Threshold", (row) => row.series.threshold[windowIndex], formatNumber),
      createNumberColumn("Labels", (row) => row.series.n_labelled[windowIndex], formatInteger),
      createStripColumn(view, (row) => renderVerdictStrip(view, row, getLinkParams(row))),
    ],
  });
  const heading = { title: `${getLabel(metric).text} by segment`, subtitle: `Figures for ${windowLabel}` };
  const note = renderNote(
    "A verdict covers all metrics. A strip shows the verdict of each window. ",
    "It is tall where the model did worse, and yellow for benign drift.",
  );
  return renderCard(heading, table, note);
}
