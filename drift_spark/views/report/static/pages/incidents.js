// The list of incidents.

const DATE_OR_TIME_PATTERN = /^\d{4}-\d\d(-\d\d( \d\d:\d\d)?)?$/;

/** Test whether the incident was open at any time in `period`, which is a month, a date or a minute. */
function wasOpenDuring(incident, period) {
  const firstPeriod = incident.since.slice(0, period.length);
  if (period < firstPeriod) return false;
  if (incident.last_minute == null) return true;
  return period <= incident.last_minute.slice(0, period.length);
}

/** Join the names, labels and messages of an incident and of all its alerts, in lower case. */
function buildSearchText({ id, title, type, severity, state, slice, message, subjects }) {
  const texts = new Set([id, title, type, severity, state, slice, message]);
  for (const subject of subjects) {
    texts.add(getSubjectName(subject));
    for (const alert of subject.alerts) {
      texts.add(alert.message).add(alert.kind).add(getLabel(alert.kind).text);
      if (alert.metric) texts.add(alert.metric).add(getLabel(alert.metric).text);
    }
  }
  return [...texts].join("\n").toLowerCase();
}

function matchesIncident(incident, term) {
  if (DATE_OR_TIME_PATTERN.test(term)) return isValidPeriod(term) && wasOpenDuring(incident, term);
  incident.searchText ??= buildSearchText(incident);
  return incident.searchText.includes(term);
}

/** Render an incident's message, under the segment and the window that its figures are from. */
function renderIncidentMessage({ subjects: [subject], message }) {
  return [renderSmall(joinParts(report.segments[subject.segment], subject.lead.when)), message];
}

/** `tableOptions.getSubject(incident)` may return the subject at which an incident's link opens. */
function renderIncidentTable(view, incidents, tableOptions = {}) {
  const renderName = (incident) => renderIncidentLink(incident, incident.title, tableOptions.getSubject?.(incident));
  const renderSeverity = (incident) => [renderBadge(incident.severity), renderSmall(getLabel(incident.type).text)];
  const renderState = ({ state, ended, end_reason }) => [
    getLabel(state).text,
    state === "ended" && renderSmall(end_reason ? `${ended}, ${end_reason}` : ended),
  ];
  const renderStart = (incident) => [incident.since, renderSmall(formatCount(incident.n_windows, "window"))];
  const severityColumn = createStatusColumn("Severity", (incident) => incident.severity);
  return renderTable(view, {
    id: "incidents",
    rows: incidents,
    getRowAttributes: (incident) => ({ class: isOpen(incident) ? "open" : "ended", "data-incident": incident.id }),
    columns: [
      createNameColumn("Incident", (incident) => incident.title, renderName),
      { ...severityColumn, renderCell: renderSeverity },
      { title: "State", className: "date", getSortKey: (incident) => incident.state, renderCell: renderState },
      { title: "Since", className: "date titled", getSortKey: (incident) => incident.since, renderCell: renderStart },
      { title: "What happened", className: "message", renderCell: renderIncidentMessage },
    ],
    ...tableOptions,
  });
}

function renderIncidentsPage(view) {
  const { incidents } = monitorData;
  const openCount = incidents.filter(isOpen).length;
  const subtitle = `${formatInteger(openCount)} open, of ${formatInteger(report.n_incidents)}`;
  let controls = null;
  let content = renderNotice("No incidents.");
  if (incidents.length > 0) {
    controls = renderSearchBox(view, "incidents", "Search by name, id or date");
    content = renderIncidentTable(view, incidents, { rowLimit: 50, matchesTerm: matchesIncident });
  }
  const omittedCount = report.n_incidents - incidents.length;
  const explanation = "did not fit in this report. The alerts table has all.";
  return renderCard(
    { title: "Incidents", subtitle, controls },
    content,
    renderOmissionNote(omittedCount, "older or less severe incident", explanation),
  );
}
