// A feature's bins: a table that compares the selected window with the reference and the recent windows,
// and a chart of one bin's proportion over time.

const MIN_CATEGORY_ROWS = 12;

function computeProportions(counts) {
  const total = sumValues(counts);
  return counts.map((count) => (total && count != null ? count / total : null));
}

/** Compute a bin's contribution to the PSI. bins.py omits stored contributions that equal this. */
function computePsiTerm(expectedProportion, actualProportion) {
  if (expectedProportion == null || actualProportion == null) return null;
  const expected = Math.max(expectedProportion, report.epsilon);
  const actual = Math.max(actualProportion, report.epsilon);
  return (actual - expected) * Math.log(actual / expected);
}

/**
 * Return one window's bins in stored order, with the missing-value bin last, or [] if the report has none.
 * `share`, `reference` and `recent` are the bin's proportions in the window, the reference and the recent windows.
 * Those three keys are also CSS class names.
 */
function getWindowBins(binSeries, windowIndex) {
  const columnIndex = binSeries?.windows.indexOf(windowIndex) ?? -1;
  if (columnIndex < 0) return [];
  const baselineVersion = monitorData.segments[WHOLE_TABLE_INDEX].baseline_version[windowIndex];
  const { labels, counts: referenceCounts } = binSeries.references[baselineVersion];
  const counts = labels.map((_, binIndex) => binSeries.counts[binIndex][columnIndex]);
  const referenceProportions = computeProportions(referenceCounts);
  const proportions = computeProportions(counts);
  return labels.map((label, binIndex) => {
    const storedContribution = binSeries.contributions[binIndex]?.[columnIndex];
    return {
      label,
      count: counts[binIndex],
      share: proportions[binIndex],
      reference: referenceProportions[binIndex],
      recent: binSeries.recent[binIndex]?.[columnIndex] ?? null,
      contribution: storedContribution ?? computePsiTerm(referenceProportions[binIndex], proportions[binIndex]),
    };
  });
}

/** Sort by descending PSI term: against the recent windows if any of `alerts` is, or else against the reference. */
function sortBinsByShift(bins, alerts) {
  const usesRecentWindows = alerts.some((alert) => alert.reference === "recent");

  function computeShift(bin) {
    const recentTerm = usesRecentWindows ? computePsiTerm(bin.recent, bin.share) : null;
    return recentTerm ?? bin.contribution ?? 0;
  }

  return bins.toSorted((left, right) => computeShift(right) - computeShift(left));
}

const listAlertBinIndices = (alerts) => alerts.flatMap((alert) => alert.chart?.bins ?? []);

/**
 * Test whether the recent shares must be left out because they could contradict one of a window's `alerts`.
 * A segment's recent windows are those that were normal in the whole table, so they may contain its own break.
 */
function hidesRecentShares(view, alerts) {
  return view.segmentIndex !== WHOLE_TABLE_INDEX && alerts.some((alert) => alert.chart?.basis === "forecast");
}

/**
 * Return the bin whose proportion is charted: the one named in the URL, or else none if an alert's chart has a history.
 * Otherwise it is the bin that an alert is about, if that is known, or else the bin with the largest shift.
 */
function getChartedBin(view, bins, alerts) {
  const requestedBin = bins.find((bin) => bin.label === view.params.bin);
  if (requestedBin) return requestedBin;
  if (alerts.some((alert) => alert.chart?.history != null)) return undefined;
  const [alertBinIndex] = listAlertBinIndices(alerts);
  if (alertBinIndex != null) return bins[alertBinIndex];
  if (alerts.some((alert) => alert.kind === "missing_values")) return bins.at(-1);
  return sortBinsByShift(bins, alerts)[0];
}

const formatBinLabel = (label) => (label === "" ? "(empty text)" : label);
const isNumericFeature = (featureIndex) => report.features[featureIndex].kind === "numeric";

function renderBinButton({ label, count }) {
  const title = `${label}: ${formatCount(count, "row")}`;
  return createElement("button", { title, click: () => pushParams({ bin: label }) }, formatBinLabel(label));
}

function createProportionColumn(title, key) {
  return {
    header: [createElement("i", { class: `swatch ${key}` }), title],
    className: "number",
    renderCell: (bin) => formatProportion(bin[key]),
  };
}

/** Create a column with a bar for each of `keys`, scaled to the largest proportion in `bins`. */
function createBarColumn(bins, keys) {
  const proportions = bins.flatMap((bin) => keys.map((key) => bin[key]));
  const maxProportion = Math.max(...proportions) || 1;

  function renderBar(bin, key) {
    const widthPercent = (100 * bin[key]) / maxProportion;
    return createElement("i", { class: `bar ${key}`, style: `width:${widthPercent}%` });
  }

  return { className: "bars", renderCell: (bin) => keys.map((key) => renderBar(bin, key)) };
}

/** Render all bins of a numeric feature in stored order, or the top bins of any other feature by shift. */
function renderBinTable(view, bins, chartedBin, alerts) {
  const selectedBins = chartedBin ? [chartedBin] : listAlertBinIndices(alerts).map((binIndex) => bins[binIndex]);
  let rows = bins;
  let rowLimit = Infinity;
  if (!isNumericFeature(view.featureIndex)) {
    rows = sortBinsByShift(bins, alerts);
    rowLimit = Math.max(MIN_CATEGORY_ROWS, ...selectedBins.map((bin) => rows.indexOf(bin) + 1));
  }
  const scaledRows = "bins.all" in view.params ? rows : rows.slice(0, rowLimit + ROW_LIMIT_TOLERANCE);
  const hasRecent = bins.some((bin) => bin.recent != null);
  const barKeys = hasRecent ? ["reference", "recent", "share"] : ["reference", "share"];
  return renderTable(view, {
    id: "bins",
    className: "bins",
    rows,
    rowLimit,
    getRowAttributes: (bin) => getSelectionAttributes(selectedBins.includes(bin)),
    columns: [
      { title: "Bin", className: "name", renderCell: renderBinButton },
      createBarColumn(scaledRows, barKeys),
      createProportionColumn("Reference", "reference"),
      hasRecent && createProportionColumn("Recent", "recent"),
      createProportionColumn("Window", "share"),
      { title: "Adds to PSI", className: "number", renderCell: (bin) => formatDistance(bin.contribution) },
    ],
  });
}

function renderBinFigure(view, bins, chartedBin, alerts) {
  const rowCount = sumValues(bins.map((bin) => bin.count));
  const orderNote = isNumericFeature(view.featureIndex) ? null : "sorted by size of change";
  const subtitle = joinParts(formatSegmentAndWindow(view), formatCount(rowCount, "row"), orderNote);
  const heading = createElement("h3", {}, "Share of the rows in each bin");
  const caption = createElement("figcaption", {}, heading, renderSmall(subtitle));
  return createElement("figure", {}, caption, renderBinTable(view, bins, chartedBin, alerts));
}

function renderProportionChart(view, binSeries, binLabel) {
  const binByWindow = report.windows.map((_, windowIndex) => {
    if (!isWindowVisible(view, windowIndex)) return null;
    return getWindowBins(binSeries, windowIndex).find((bin) => bin.label === binLabel);
  });
  const getValues = (key) => binByWindow.map((bin) => bin?.[key] ?? null);
  return renderChart(view, {
    id: "share-chart",
    title: `Share of the rows in the bin ${formatBinLabel(binLabel)}`,
    lines: [
      { label: "Window", values: getValues("share"), color: "series" },
      { label: "Reference", values: getValues("reference"), color: "muted", style: "dashed" },
      { label: "Recent", values: getValues("recent"), color: "expected" },
    ],
    startsAtZero: true,
    formatValue: formatProportion,
    formatTick: formatShortPercent,
  });
}
