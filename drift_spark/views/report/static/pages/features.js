// The heat map of one segment's features, and the page of one feature.

/** Build a row for each feature with results in the selected segment, sorted by severity, importance and PSI. */
function buildFeatureRows(view) {
  const isWholeTable = view.segmentIndex === WHOLE_TABLE_INDEX;
  const openSubjects = activeSubjects.filter(
    (subject) => isOpen(subject.incident) && (isWholeTable || subject.segment === view.segmentIndex),
  );
  const openSubjectsByFeature = Object.groupBy(openSubjects, (subject) => subject.feature);

  const rows = [];
  for (const [featureIndex, feature] of report.features.entries()) {
    const trend = getTrend(view.segmentIndex, featureIndex);
    if (!trend) continue;
    // The whole table's map includes drift in any segment, so that a fault in one segment does not look healthy.
    const driftedSegmentCounts = isWholeTable ? monitorData.segments_in_drift[featureIndex] : [];
    const [subject] = openSubjectsByFeature[featureIndex] ?? [];
    rows.push({
      ...feature,
      featureIndex,
      trend,
      driftedSegmentCounts,
      subject,
      incident: subject?.incident,
      status: getStatusName(trend.status[view.windowIndex]),
      psi: getEvaluatedPsi(trend, view.windowIndex),
      driftedWindowCount: countDriftedWindows(view, trend, driftedSegmentCounts),
    });
  }
  return rows.sort(compareFeatureRows);
}

function countDriftedWindows(view, trend, driftedSegmentCounts) {
  let count = 0;
  for (let windowIndex = view.firstIndex; windowIndex <= view.lastIndex; windowIndex++) {
    if (getStatusName(trend.status[windowIndex]) === "drift" || driftedSegmentCounts[windowIndex] > 0) count++;
  }
  return count;
}

/** Order by descending severity, importance and PSI. Subtraction treats null as 0. */
function compareFeatureRows(left, right) {
  const getRank = (row) => Math.max(getSeverityRank(row.status), getSeverityRank(row.incident?.severity ?? "ok"));
  return getRank(right) - getRank(left) || right.importance - left.importance || right.psi - left.psi;
}

function renderFeatureTable(view, rows, tableOptions) {
  const { segmentIndex, windowIndex } = view;
  const hasIncidents = rows.some((row) => row.incident);
  const hasImportance = rows.some((row) => row.importance != null);
  const hasRecentPsi = rows.some((row) => row.trend.psi_recent[windowIndex] != null);
  const renderName = (row) => renderFeatureLink(segmentIndex, row.featureIndex);
  const getRecentPsi = (row) => getEvaluatedPsi(row.trend, windowIndex, "psi_recent");
  const incidentColumn = {
    title: "Incident",
    className: "status titled",
    getSortKey: ({ incident }) => incident && getSeverityRank(incident.severity),
    renderCell: ({ incident, subject }) =>
      incident && renderIncidentLink(incident, renderBadge(incident.severity), subject),
  };

  function renderRowStrip(row) {
    const linkParams = getFeatureParams(segmentIndex, row.featureIndex);
    return renderResultStrip(view, row.trend, linkParams, row.driftedSegmentCounts);
  }

  const columns = [
    createNameColumn("Feature", (row) => row.name, renderName),
    hasIncidents && incidentColumn,
    createStatusColumn("Status", (row) => row.status),
    hasImportance && createNumberColumn("Importance", (row) => row.importance, formatFixedPercent),
    createNumberColumn("PSI", (row) => row.psi, formatDistance),
    hasRecentPsi && createNumberColumn("PSI recent", getRecentPsi, formatDistance),
    createNumberColumn("Missing", (row) => row.trend.missing_rate[windowIndex], formatProportion),
    createStripColumn(view, renderRowStrip),
    createNumberColumn("In drift", (row) => row.driftedWindowCount, formatInteger),
  ];
  return renderTable(view, { id: "features", rows, columns, ...tableOptions });
}

function renderFeaturesCard(view, controls, tableOptions) {
  const rows = buildFeatureRows(view);
  const subtitle = joinParts(report.segments[view.segmentIndex], `figures for ${report.windows[view.windowIndex]}`);
  const showsSegmentDrift = view.segmentIndex === WHOLE_TABLE_INDEX && report.segments.length > 1;
  const scopeClause = showsSegmentDrift ? ", in the whole table or in any segment" : "";
  const omittedCount = report.features.length - rows.length;
  return renderCard(
    { title: "Features", subtitle, controls },
    renderFeatureTable(view, rows, tableOptions),
    renderHeatMapLegend(showsSegmentDrift),
    renderNote(`“In drift” counts the windows from ${formatVisibleRange(view)} with drift${scopeClause}.`),
    renderOmissionNote(omittedCount, "feature", "had no results in this segment, or exceeded the file's size limit."),
  );
}

function renderFeaturesPage(view) {
  const matchesTerm = (row, term) => joinParts(row.name, row.kind, row.role).toLowerCase().includes(term);
  const controls = [renderSegmentPicker(view), renderSearchBox(view, "features", "Search features")];
  const cards = [renderFeaturesCard(view, controls, { rowLimit: 50, matchesTerm })];
  if (view.segmentIndex !== WHOLE_TABLE_INDEX) cards.push(renderVolumePanel(view));
  return cards;
}

/** Return the incident's subject for the selected feature, preferably in the selected segment, or else undefined. */
function findFeatureSubject(view, incident) {
  const subjects = incident.subjects.filter((subject) => subject.feature === view.featureIndex);
  return subjects.find((subject) => subject.segment === view.segmentIndex) ?? subjects[0];
}

async function renderFeaturePage(view) {
  const featurePanel = await renderFeaturePanel(view, renderSegmentPicker(view));
  const cards = [featurePanel, renderFeatureBySegment(view)];
  const getSubject = (incident) => findFeatureSubject(view, incident);
  const incidents = monitorData.incidents.filter(getSubject);
  if (incidents.length > 0) {
    const title = `Incidents on ${report.features[view.featureIndex].name}`;
    const table = renderIncidentTable(view, incidents, { rowLimit: 5, getSubject });
    cards.push(renderCard({ title, subtitle: "In any segment" }, table));
  }
  return cards;
}
