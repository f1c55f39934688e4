// The page of one incident: its summary, its subjects, the evidence for the selected subject, and its alerts.

const EVIDENCE_RENDERERS = {
  feature: async (view) => [await renderFeaturePanel(view), renderFeatureBySegment(view)],
  performance: (view) => [renderPerformancePanel(view), renderPerformanceBySegment(view)],
  volume: renderVolumePanel,
  joint: renderJointDriftPanel,
};
const INCIDENT_TYPE_DESCRIPTIONS = {
  break: "A fault in the data or in its delivery",
  drift: "The data has drifted from the reference",
  performance: "The model does worse than in the reference",
};
const MIN_SUBJECT_ROWS = 6;

function formatAlertKinds(kinds) {
  const distinctKinds = [...new Set(kinds)];
  return distinctKinds.map((kind) => getLabel(kind).text).join(", ");
}

function renderCommand(commandArguments, purpose) {
  const code = createElement("code", {}, `drift-spark ${commandArguments}`);
  return createElement("li", {}, code, " ", renderSmall(purpose));
}

/** List the CLI commands that apply to an open incident. */
function renderCommandList({ id, state, can_accept: canAccept }) {
  return createElement(
    "ul",
    { class: "commands" },
    state === "open" && renderCommand(`ack CONFIG ${id}`, "suppresses its notifications unless it gets worse"),
    canAccept && renderCommand(`rows CONFIG ${id}`, "prints example rows"),
    canAccept && renderCommand(`accept CONFIG ${id} --reason TEXT`, "makes the new level the normal one"),
  );
}

function renderIncidentSummary(incident) {
  const heading = createElement(
    "div",
    { class: "heading" },
    createElement("h1", {}, incident.title),
    renderBadge(incident.severity),
    renderBadge(incident.state),
    renderNote(INCIDENT_TYPE_DESCRIPTIONS[incident.type]),
  );
  const kinds = incident.subjects.flatMap((subject) => subject.kinds);
  const details = renderDefinitionList([
    incident.slice && ["Slice", createElement("code", {}, incident.slice)],
    ["Alerts in", incident.where],
    ["Checks", formatAlertKinds(kinds)],
    ["Since", incident.since],
    incident.state === "ended" && ["Ended", incident.ended],
    incident.state === "ended" && incident.end_reason && ["End reason", incident.end_reason],
    ["Windows with alerts", formatInteger(incident.n_windows)],
    ["Id", createElement("code", {}, incident.id)],
  ]);
  const stateTexts = [...incident.actions, incident.state_note].filter(Boolean);
  const stateNotes = stateTexts.map((text) => createElement("p", {}, text));
  const tone = isOpen(incident) ? incident.severity : "none";
  return createElement(
    "section",
    { class: `card incident ${tone}`, id: "incident" },
    heading,
    createElement("p", { class: "lead message" }, renderIncidentMessage(incident)),
    details,
    stateNotes.length > 0 && createElement("div", { class: "notice" }, stateNotes),
    isOpen(incident) && renderCommandList(incident),
  );
}

/** Build the URL fragment of a subject and window. It drops `bin` and `metric`, which belong to the current subject. */
function buildSubjectHash(view, subject, windowLabel) {
  return buildHash({ ...view.params, subject: getSubjectName(subject), window: windowLabel, bin: null, metric: null });
}

function renderEvidenceLink(view, content, subject, windowLabel) {
  const href = buildSubjectHash(view, subject, windowLabel);
  return createElement("a", { href, "data-reveals": "evidence" }, content);
}

function getAlertCell(alerts) {
  if (!alerts) return { layer: 0, shape: "unevaluated", color: "line" };
  if (alerts.some((alert) => alert.severity === "critical")) return { layer: 2, shape: "flagged", color: "heat-3" };
  return { layer: 1, shape: "evaluated", color: "heat-1" };
}

function renderAlertTooltip(alerts) {
  if (!alerts) return "No alert";
  return alerts.map((alert) => [renderBadge(alert.severity), ` ${getLabel(alert.kind).text} `]);
}

function renderAlertStrip(view, subject) {
  const alertsByWindow = Object.groupBy(subject.alerts, (alert) => alert.window);
  return renderStrip(view, {
    getCells: (windowIndex) => [getAlertCell(alertsByWindow[windowIndex])],
    renderTooltip: (windowIndex) => renderAlertTooltip(alertsByWindow[windowIndex]),
    getHash: (windowIndex) => buildSubjectHash(view, subject, report.windows[windowIndex]),
  });
}

function renderSubjectsCard(view) {
  const { subjects } = view.incident;
  const getImportance = (subject) => report.features[subject.feature]?.importance;
  const hasImportance = subjects.some((subject) => getImportance(subject) != null);
  const renderName = (subject) => renderEvidenceLink(view, getSubjectName(subject), subject);
  const getSince = (subject) => subject.since;
  const table = renderTable(view, {
    id: "subjects",
    rows: subjects,
    rowLimit: Math.max(MIN_SUBJECT_ROWS, subjects.indexOf(view.subject) + 1),
    getRowAttributes: (subject) => getSelectionAttributes(subject === view.subject),
    columns: [
      createNameColumn("Subject", getSubjectName, renderName),
      { title: "Checks", className: "checks", renderCell: (subject) => formatAlertKinds(subject.kinds) },
      hasImportance && createNumberColumn("Importance", getImportance, formatFixedPercent),
      { title: "Since", className: "date titled", getSortKey: getSince, renderCell: getSince },
      createNumberColumn("Windows", (subject) => subject.n_windows, formatInteger),
      createStripColumn(view, (subject) => renderAlertStrip(view, subject)),
    ],
  });
  const heading = { title: "Affected features and segments", subtitle: "Choose one to see its evidence below" };
  return renderCard(heading, table);
}

function renderAlertHistoryCard(view) {
  function renderWindowCell(alert) {
    if (alert.window == null) return alert.when;
    return renderEvidenceLink(view, alert.when, alert.subject, alert.when);
  }

  function renderCheckCell({ kind, reference }) {
    return [getLabel(kind).text, reference && renderSmall(`against ${REFERENCE_DESCRIPTIONS[reference]}`)];
  }

  function renderSubjectCell({ subject }) {
    return [subject.title, renderSmall(report.segments[subject.segment])];
  }

  const { subjects, n_alerts: totalCount } = view.incident;
  const alerts = subjects.flatMap(getSubjectAlerts);
  const isSelected = (alert) => alert.subject === view.subject && alert.window === view.windowIndex;
  const table = renderTable(view, {
    id: "alerts",
    rows: alerts.toSorted((left, right) => right.window - left.window || collator.compare(right.when, left.when)),
    rowLimit: 5,
    getRowAttributes: (alert) => getSelectionAttributes(isSelected(alert)),
    columns: [
      createNameColumn("Window", (alert) => alert.when, renderWindowCell),
      { title: "Subject", className: "subject", renderCell: renderSubjectCell },
      createStatusColumn("Severity", (alert) => alert.severity),
      { title: "Check", className: "date", renderCell: renderCheckCell },
      { title: "Message", className: "message", renderCell: (alert) => alert.message },
    ],
  });
  const omittedCount = totalCount - alerts.length;
  return renderCard(
    { title: "History", subtitle: formatCount(totalCount, "alert") },
    table,
    renderOmissionNote(omittedCount, "older alert", "did not fit in this report. The alerts table has all."),
  );
}

function renderEvidence(view) {
  if (view.subject.lead.window == null) {
    const text = "These windows are older than the first in this report. The results table has their figures.";
    return renderCard({ id: "evidence", title: getSubjectName(view.subject) }, renderNotice(text));
  }
  return EVIDENCE_RENDERERS[view.subject.panel](view);
}

async function renderIncidentPage(view) {
  const evidence = await renderEvidence(view);
  return [
    renderIncidentSummary(view.incident),
    view.incident.subjects.length > 1 && renderSubjectsCard(view),
    evidence,
    renderAlertHistoryCard(view),
  ];
}
