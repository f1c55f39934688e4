// The row count of one segment.

function renderVolumeChart(view) {
  const rowCounts = monitorData.segments[view.segmentIndex].n_rows;
  const alerts = getPanelAlerts("volume", view.segmentIndex);
  const rowCountAlerts = alerts.filter(({ chart }) => chart?.measure === "row_count");
  const markerValues = rowCounts.map((rowCount) => rowCount ?? 0);
  return renderChart(view, {
    id: "volume-chart",
    title: "Rows",
    lines: [
      { label: "Rows", values: rowCounts, color: "series" },
      createExpectedLine(rowCountAlerts, "Expected"),
      createAlertMarkers(markerValues, alerts),
    ],
    startsAtZero: true,
    formatValue: formatInteger,
    formatTick: formatCompact,
  });
}

function renderVolumePanel(view) {
  const segmentSummary = monitorData.segments[view.segmentIndex];
  const statistics = renderDefinitionList([
    ["Rows", formatInteger(segmentSummary.n_rows[view.windowIndex])],
    ["Features evaluated", formatInteger(segmentSummary.n_evaluated[view.windowIndex])],
  ]);
  return renderCard(
    { id: "evidence", title: "Rows", subtitle: formatSegmentAndWindow(view) },
    renderWindowAlerts(view, getPanelAlerts("volume", view.segmentIndex)),
    statistics,
    renderVolumeChart(view),
  );
}
