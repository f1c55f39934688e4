// The URL fragment holds the whole view state, such as #feature=income&window=2024-03-01.
// Its parameters are names, not indices, so a link stays valid in the next report.

/**
 * The URL parameters, resolved against this report.
 * @typedef {object} View
 * @property {Object<string, string>} params The raw parameters.
 * @property {string[][]} unknownParams The `[name, value]` pairs that match nothing in this report.
 * @property {string} page A key of `PAGE_RENDERERS`.
 * @property {?object} incident
 * @property {?object} subject The selected subject of the incident.
 * @property {?{firstIndex: number, lastIndex: number}} incidentRange The incident's windows, inclusive.
 * @property {?number} featureIndex
 * @property {number} segmentIndex
 * @property {number} windowIndex The selected window.
 * @property {number} firstIndex The first visible window.
 * @property {number} lastIndex The last visible window, inclusive.
 */

const PAGE_NAMES = ["overview", "incidents", "features", "segments", "model", "runs"];
const WINDOWS_BEFORE_INCIDENT = 28;
const WINDOWS_AFTER_INCIDENT = 14;
/** A year, a month, a date, an hour or a minute. The last may have a UTC offset, as a repeated hour's label has. */
const PERIOD_PATTERN = /^(\d{4}(?:-\d\d(?:-\d\d(?: \d\d(?::\d\d)?)?)?)?)(?: [+-]\d{4})?$/;
const PERIOD_DEFAULTS = "0000-01-01 00:00";

const clampValue = (value, min, max) => Math.max(min, Math.min(max, value));

function readParams() {
  const searchParams = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(searchParams);
}

/** Build a URL fragment from the non-null `params`. */
function buildHash(params) {
  const entries = Object.entries(params).filter(([, value]) => value != null);
  return `#${new URLSearchParams(entries)}`;
}

/** Change some URL parameters, adding a history entry. A null value removes the parameter. */
function pushParams(changes) {
  location.hash = buildHash({ ...readParams(), ...changes });
}

/** Change some URL parameters without adding a history entry or rendering again, as typing requires. */
function replaceParams(changes) {
  const hash = buildHash({ ...readParams(), ...changes });
  history.replaceState(null, "", new URL(hash, location.href));
}

function selectWindow(windowIndex) {
  pushParams({ window: report.windows[clampValue(windowIndex, 0, lastWindowIndex)] });
}

/** Show the windows from `firstIndex` to `lastIndex`, inclusive, and move the selection into that range. */
function zoomToRange(view, firstIndex, lastIndex) {
  const windowIndex = clampValue(view.windowIndex, firstIndex, lastIndex);
  pushParams({ from: report.windows[firstIndex], to: report.windows[lastIndex], window: report.windows[windowIndex] });
}

/** Build the URL fragment of another page, keeping the selected window and the zoom. */
function buildPageHash(params) {
  const { window, from, to } = readParams();
  return buildHash({ window, from, to, ...params });
}

const renderPageLink = (params, content) => createElement("a", { href: buildPageHash(params) }, content);

/** Render a link to an incident. It opens at `subject` and `windowIndex` if they are given, or else at its message. */
function renderIncidentLink(incident, content, subject = null, windowIndex = null) {
  const params = {
    incident: incident.id,
    subject: subject && getSubjectName(subject),
    window: report.windows[windowIndex],
  };
  return createElement("a", { href: buildHash(params) }, content);
}

/** Return the value of the `segment` parameter, which is omitted for the whole table. */
function getSegmentParam(segmentIndex) {
  return segmentIndex === WHOLE_TABLE_INDEX ? null : report.segments[segmentIndex];
}

const getSubjectName = (subject) => joinParts(subject.title, getSegmentParam(subject.segment));

function getFeatureParams(segmentIndex, featureIndex) {
  return { feature: report.features[featureIndex].name, segment: getSegmentParam(segmentIndex) };
}

function renderFeatureLink(segmentIndex, featureIndex) {
  return renderPageLink(getFeatureParams(segmentIndex, featureIndex), report.features[featureIndex].name);
}

/** Test whether `text` matches `PERIOD_PATTERN` and exists in the calendar, which 2013-02-31 does not. */
function isValidPeriod(text) {
  const [, period] = text.match(PERIOD_PATTERN) ?? [];
  if (!period) return false;
  const isoText = (period + PERIOD_DEFAULTS.slice(period.length)).replace(" ", "T");
  return new Date(`${isoText}Z`).toJSON()?.startsWith(isoText) ?? false;
}

/** Return the first window whose label starts with the date or time `text`, else the one that contains it, else -1. */
function findWindowIndex(text) {
  if (!isValidPeriod(text)) return -1;
  const prefixMatchIndex = report.windows.findIndex((label) => label.startsWith(text));
  if (prefixMatchIndex >= 0) return prefixMatchIndex;
  if (text > report.last_minute) return -1;
  return report.windows.findLastIndex((label) => label < text);
}

/** Return the indices of an incident's first and last windows, or null if it predates the report's first window. */
function findIncidentRange(incident) {
  let lastIndex = -1;
  for (const subject of incident.subjects) {
    for (const alert of subject.alerts) lastIndex = Math.max(lastIndex, alert.window ?? -1);
  }
  if (lastIndex < 0) return null;
  return { firstIndex: Math.max(findWindowIndex(incident.since), 0), lastIndex };
}

function getDefaultRange(incidentRange) {
  if (!incidentRange) return { firstIndex: 0, lastIndex: lastWindowIndex };
  return {
    firstIndex: incidentRange.firstIndex - WINDOWS_BEFORE_INCIDENT,
    lastIndex: incidentRange.lastIndex + WINDOWS_AFTER_INCIDENT,
  };
}

/**
 * Resolve URL parameters to indices, with defaults for those that are absent or unknown.
 * @returns {View}
 */
function resolveView(params) {
  const unknownParams = [];

  /** Return `findValue(params[name])`, or null if the parameter is absent or the result is undefined or -1. */
  function resolveParam(name, findValue) {
    if (!(name in params)) return null;
    const value = findValue(params[name]);
    if (value !== undefined && value !== -1) return value;
    unknownParams.push([name, params[name]]);
    return null;
  }

  const incident = resolveParam("incident", (id) => monitorData.incidents.find((candidate) => candidate.id === id));
  let subject = null;
  let incidentRange = null;
  if (incident) {
    const findSubject = (name) => incident.subjects.find((candidate) => getSubjectName(candidate) === name);
    subject = resolveParam("subject", findSubject) ?? incident.subjects[0];
    incidentRange = findIncidentRange(incident);
  }

  const findFeatureIndex = (name) => report.features.findIndex((feature) => feature.name === name);
  const featureIndex = resolveParam("feature", findFeatureIndex);
  const segmentIndex = resolveParam("segment", (name) => report.segments.indexOf(name)) ?? WHOLE_TABLE_INDEX;

  const defaultWindowIndex = subject?.lead.window ?? report.newest;
  const windowIndex = resolveParam("window", findWindowIndex) ?? defaultWindowIndex;
  const defaultRange = getDefaultRange(incidentRange);
  const firstIndex = resolveParam("from", findWindowIndex) ?? defaultRange.firstIndex;
  const lastIndex = resolveParam("to", findWindowIndex) ?? defaultRange.lastIndex;

  let page = resolveParam("page", (name) => PAGE_NAMES.find((candidate) => candidate === name)) ?? "overview";
  if (incident) page = "incident";
  else if (featureIndex != null) page = "feature";

  return {
    params,
    unknownParams,
    page,
    incident,
    subject,
    incidentRange,
    featureIndex: subject ? subject.feature : featureIndex,
    segmentIndex: subject ? subject.segment : segmentIndex,
    windowIndex,
    firstIndex: Math.max(0, Math.min(firstIndex, windowIndex)),
    lastIndex: Math.min(lastWindowIndex, Math.max(lastIndex, windowIndex)),
  };
}

const isWindowVisible = (view, windowIndex) => windowIndex >= view.firstIndex && windowIndex <= view.lastIndex;
const countVisibleWindows = (view) => view.lastIndex - view.firstIndex + 1;
const sliceVisibleValues = (view, values) => values.slice(view.firstIndex, view.lastIndex + 1);
const formatVisibleRange = (view) => `${report.windows[view.firstIndex]} to ${report.windows[view.lastIndex]}`;

function formatSegmentAndWindow(view, segmentIndex = view.segmentIndex) {
  return joinParts(report.segments[segmentIndex], report.windows[view.windowIndex]);
}
