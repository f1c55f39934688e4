// The page that lists every segment in the selected window.

/** Build a row for each segment, sorted by descending count of drifted features, and then by descending PSI. */
function buildSegmentRows(view) {
  const { windowIndex } = view;
  const rows = [];
  for (const [segmentIndex, summary] of monitorData.segments.entries()) {
    if (segmentIndex === WHOLE_TABLE_INDEX) continue;
    rows.push({
      segmentIndex,
      summary,
      name: report.segments[segmentIndex],
      topFeatureIndex: summary.feature[windowIndex],
      psi: summary.psi[windowIndex],
      driftedFeatureCount: summary.n_evaluated[windowIndex] ? summary.n_drifted[windowIndex] : null,
      driftedWindowCount: sliceVisibleValues(view, summary.n_drifted).filter(Boolean).length,
    });
  }
  return rows.sort((left, right) => right.driftedFeatureCount - left.driftedFeatureCount || right.psi - left.psi);
}

function renderTopFeature({ segmentIndex, topFeatureIndex }) {
  return topFeatureIndex == null ? NULL_TEXT : renderFeatureLink(segmentIndex, topFeatureIndex);
}

function renderSegmentsPage(view) {
  const { windowIndex } = view;
  const getLinkParams = (row) => ({ page: "features", segment: row.name });
  const renderName = (row) => renderPageLink(getLinkParams(row), row.name);
  const table = renderTable(view, {
    id: "segments",
    rows: buildSegmentRows(view),
    rowLimit: 50,
    matchesTerm: (row, term) => row.name.toLowerCase().includes(term),
    columns: [
      createNameColumn("Segment", (row) => row.name, renderName),
      createStatusColumn("Status", (row) => getStatusName(row.summary.status[windowIndex])),
      createNumberColumn("Rows", (row) => row.summary.n_rows[windowIndex], formatInteger),
      createNumberColumn("Features in drift", (row) => row.driftedFeatureCount, formatInteger),
      { title: "Most shifted", className: "checks", renderCell: renderTopFeature },
      createNumberColumn("Its PSI", (row) => row.psi, formatDistance),
      createStripColumn(view, (row) => renderResultStrip(view, row.summary, getLinkParams(row))),
      createNumberColumn("In drift", (row) => row.driftedWindowCount, formatInteger),
    ],
  });
  const heading = {
    title: "Segments",
    subtitle: `Figures for ${report.windows[windowIndex]}`,
    controls: renderSearchBox(view, "segments", "Search segments"),
  };
  const note = renderNote(
    "A dash means that nothing was evaluated. A strip shows the most shifted feature in each window. ",
    `“In drift” counts the windows with drift from ${formatVisibleRange(view)}.`,
  );
  return renderCard(heading, table, renderHeatMapLegend(), note);
}
