// The evidence for one feature in one segment.

/** Above this PSI, a linear axis would flatten the threshold against zero. */
const MAX_LINEAR_PSI = 1;

const UNEVALUATED_NOTICES = {
  low_sample: "This window has too few rows to be evaluated, so its figures may be noise.",
  no_data: "This window has no rows, so it was not evaluated.",
  no_baseline: "The reference has too few rows of this segment, so it was not evaluated.",
  missing_column: "The source lacks this column in this window.",
  type_changed: "The column has another type in this window, so its values were not counted.",
  no_result: "This window has not been scored.",
};

function renderPsiChart(view, trend, alerts) {
  const isWindowEvaluated = (windowIndex) => isEvaluated(trend.status[windowIndex]);
  const unevaluatedPsi = maskValues(trend.psi, (windowIndex) => !isWindowEvaluated(windowIndex));
  const maxVisiblePsi = Math.max(...sliceVisibleValues(view, trend.psi));
  return renderChart(view, {
    id: "psi-chart",
    title: `PSI of ${report.features[view.featureIndex].name}`,
    lines: [
      { label: "vs reference", values: maskValues(trend.psi, isWindowEvaluated), color: "series" },
      { label: "vs recent", values: maskValues(trend.psi_recent, isWindowEvaluated), color: "expected" },
      { label: "Threshold", values: trend.threshold, color: "ink", style: "dashed" },
      { label: "Not evaluated", values: unevaluatedPsi, color: "muted", style: "rings" },
      createAlertMarkers(trend.psi, alerts),
    ],
    isLogarithmic: maxVisiblePsi > MAX_LINEAR_PSI,
    startsAtZero: true,
    formatValue: formatDistance,
  });
}

function renderMissingRateChart(view, trend) {
  return renderChart(view, {
    id: "share-chart",
    title: "Share of missing values",
    lines: [{ label: "Missing", values: trend.missing_rate, color: "series" }],
    startsAtZero: true,
    formatValue: formatProportion,
    formatTick: formatShortPercent,
  });
}

function renderFeatureStatistics({ windowIndex, segmentIndex }, trend) {
  /** Return the entry of a distance, or null if no window has a value for it. */
  function buildOptionalEntry(name, values) {
    if (values.every((value) => value == null)) return null;
    return [name, formatDistance(values[windowIndex])];
  }

  const segmentSummary = monitorData.segments[segmentIndex];
  const calibrationNote = trend.calibrated[windowIndex] === 0 ? renderSmall(" not calibrated") : null;
  return renderDefinitionList([
    ["Status", renderBadge(getStatusName(trend.status[windowIndex]))],
    ["PSI", formatDistance(trend.psi[windowIndex])],
    buildOptionalEntry("PSI against recent", trend.psi_recent),
    ["Threshold", [formatDistance(trend.threshold[windowIndex]), calibrationNote]],
    ["Rows", formatInteger(segmentSummary.n_rows[windowIndex])],
    ["Missing", formatProportion(trend.missing_rate[windowIndex])],
    buildOptionalEntry("Jensen-Shannon", trend.js_distance),
    buildOptionalEntry("KS", trend.ks),
    ["Baseline", formatInteger(segmentSummary.baseline_version[windowIndex])],
  ]);
}

function describeFeature({ kind, role, importance }) {
  const parts = [kind];
  if (role && role !== "feature") parts.push(role.replaceAll("_", " "));
  if (importance != null) parts.push(`importance ${formatFixedPercent(importance)}`);
  return joinParts(...parts);
}

/** Render the charts on the left, and the selected window's bins and explanations on the right. */
function renderFeatureColumns(view, trend, binSeries, alerts) {
  const windowAlerts = filterWindowAlerts(view, alerts);
  let bins = getWindowBins(binSeries, view.windowIndex);
  if (hidesRecentShares(view, windowAlerts)) bins = bins.map((bin) => ({ ...bin, recent: null }));
  const chartedBin = getChartedBin(view, bins, windowAlerts);
  const chartedAlerts = windowAlerts.filter((alert) => alert.chart);
  const leftColumn = chartedAlerts.map((alert) => renderAlertChart(view, alert, alerts));
  if (chartedBin) leftColumn.push(renderProportionChart(view, binSeries, chartedBin.label));
  if (!leftColumn.length) leftColumn.push(renderMissingRateChart(view, trend));
  leftColumn.push(renderPsiChart(view, trend, alerts));

  const rightColumn = [];
  if (bins.length > 0) {
    rightColumn.push(renderBinFigure(view, bins, chartedBin, windowAlerts));
  } else if (trend.psi[view.windowIndex] != null) {
    rightColumn.push(renderNotice("This window's bins were omitted to limit the file size. They are in results.bins."));
  }
  rightColumn.push(renderExplanations(view, trend, windowAlerts));
  return renderColumns([leftColumn, rightColumn]);
}

async function renderFeaturePanel(view, controls) {
  const { segmentIndex, featureIndex } = view;
  const feature = report.features[featureIndex];
  const subtitle = joinParts(formatSegmentAndWindow(view), describeFeature(feature));
  const heading = { id: "evidence", title: feature.name, subtitle, controls };
  const alerts = getPanelAlerts("feature", segmentIndex, featureIndex);
  const trend = getTrend(segmentIndex, featureIndex);
  if (!trend) {
    const text =
      "This report has no results for this feature in this segment. If any were scored, the results table has them.";
    return renderCard(heading, renderWindowAlerts(view, alerts), renderNotice(text));
  }
  const binSeries = await loadBinSeries(segmentIndex, featureIndex);
  const status = getStatusName(trend.status[view.windowIndex]);
  return renderCard(
    heading,
    renderWindowAlerts(view, alerts),
    status in UNEVALUATED_NOTICES && renderNotice(UNEVALUATED_NOTICES[status]),
    renderFeatureStatistics(view, trend),
    renderFeatureColumns(view, trend, binSeries, alerts),
  );
}

/** Build a row for each segment with results for the feature: the whole table first, then by severity and size. */
function buildFeatureSegmentRows(view) {
  const rows = [];
  for (const [segmentIndex, name] of report.segments.entries()) {
    const trend = getTrend(segmentIndex, view.featureIndex);
    if (!trend) continue;
    const status = getStatusName(trend.status[view.windowIndex]);
    const rank = segmentIndex === WHOLE_TABLE_INDEX ? Infinity : getSeverityRank(status);
    const rowCount = monitorData.segments[segmentIndex].n_rows[view.windowIndex];
    rows.push({ segmentIndex, name, trend, status, rank, rowCount });
  }
  return rows.sort((left, right) => right.rank - left.rank || right.rowCount - left.rowCount);
}

/** Render the feature in every segment, which shows whether a fault is local. Return null if there are no segments. */
function renderFeatureBySegment(view) {
  if (report.segments.length < 2) return null;
  const { featureIndex, windowIndex } = view;
  const windowLabel = report.windows[windowIndex];
  const rows = buildFeatureSegmentRows(view);
  const getLinkParams = (row) => getFeatureParams(row.segmentIndex, featureIndex);
  const renderName = (row) => renderPageLink({ ...getLinkParams(row), window: windowLabel }, row.name);
  const table = renderTable(view, {
    id: "feature-segments",
    rows,
    rowLimit: 10,
    getRowAttributes: (row) => getSelectionAttributes(row.segmentIndex === view.segmentIndex),
    columns: [
      createNameColumn("Segment", (row) => row.name, renderName),
      createStatusColumn("Status", (row) => row.status),
      createNumberColumn("Rows", (row) => row.rowCount, formatInteger),
      createNumberColumn("PSI", (row) => getEvaluatedPsi(row.trend, windowIndex), formatDistance),
      createNumberColumn("Missing", (row) => row.trend.missing_rate[windowIndex], formatProportion),
      createStripColumn(view, (row) => renderResultStrip(view, row.trend, getLinkParams(row))),
    ],
  });
  const omittedCount = report.segments.length - rows.length;
  return renderCard(
    { title: `${report.features[featureIndex].name} by segment`, subtitle: `Figures for ${windowLabel}` },
    table,
    renderHeatMapLegend(),
    renderOmissionNote(omittedCount, "segment", "had no results, or exceeded the file's size limit."),
  );
}
