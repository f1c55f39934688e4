// The report's data, as monitor_page.py writes it.
// Windows, segments and features are identified by their indices in `report.windows`, `.segments` and `.features`.

/** Decode base64 of gzipped JSON, as encoding.py writes it. */
async function decodePayload(base64) {
  const binaryText = atob(base64);
  const bytes = new Uint8Array(binaryText.length).map((_, index) => binaryText.charCodeAt(index));
  const jsonStream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(jsonStream).json();
}

const WHOLE_TABLE_INDEX = 0;
const report = JSON.parse(document.getElementById("report-data").textContent);
const monitorData = await decodePayload(report.figures);
const lastWindowIndex = report.windows.length - 1;

const getStatusName = (statusCode) => report.statuses[statusCode] ?? "no_result";
const isEvaluated = (statusCode) => ["ok", "drift"].includes(getStatusName(statusCode));
const isOpen = (incident) => !["ended", "withdrawn"].includes(incident.state);
const sumValues = (values) => values.reduce((total, value) => total + value, 0);

/** Copy `values`, with null at each window index for which `shouldKeep` is false. */
function maskValues(values, shouldKeep) {
  return values.map((value, windowIndex) => (shouldKeep(windowIndex) ? value : null));
}

/** Return a feature's statistics by window, or undefined if it has no results or the size limit omitted them. */
function getTrend(segmentIndex, featureIndex) {
  return monitorData.trends[segmentIndex * report.features.length + featureIndex];
}

/** Return a window's PSI, or null if it was not evaluated: a PSI on too few rows is mostly noise. */
function getEvaluatedPsi(trend, windowIndex, column = "psi") {
  return isEvaluated(trend.status[windowIndex]) ? trend[column][windowIndex] : null;
}

const decodedBinsByFeature = new Map();

/** Return a feature's bins in one segment, or undefined if the report has none. Each feature is decoded once. */
async function loadBinSeries(segmentIndex, featureIndex) {
  const encodedBins = report.bins[featureIndex];
  if (!encodedBins) return undefined;
  if (!decodedBinsByFeature.has(featureIndex)) decodedBinsByFeature.set(featureIndex, decodePayload(encodedBins));
  const seriesBySegment = await decodedBinsByFeature.get(featureIndex);
  return seriesBySegment[segmentIndex];
}

const getSubjectAlerts = (subject) => subject.alerts.map((alert) => ({ ...alert, subject }));

/** The subjects of all incidents that are not withdrawn, each with its `incident`. */
const activeSubjects = monitorData.incidents
  .filter((incident) => incident.state !== "withdrawn")
  .flatMap((incident) => incident.subjects.map((subject) => ({ ...subject, incident })));

/** Return the alerts that one panel shows, each with its `subject`. */
function getPanelAlerts(panel, segmentIndex, featureIndex = null) {
  const subjects = activeSubjects.filter(
    (subject) => subject.panel === panel && subject.segment === segmentIndex && subject.feature === featureIndex,
  );
  return subjects.flatMap(getSubjectAlerts);
}
