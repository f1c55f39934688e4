// Notes on why a feature's status and alert messages may differ from what its charts suggest.

const COLUMN_ALERT_KINDS = ["missing_column", "type_changed"];
/** Each `text` is shown if `appliesTo` is true for any alert of the selected window. */
const MESSAGE_EXPLANATIONS = [
  {
    appliesTo: ({ chart }) => chart?.basis === "forecast",
    text:
      "“Expected” is a forecast that allows for trend and season. While a break lasts, it is the forecast from " +
      "before the break. It can therefore differ from the plain shares in the table.",
  },
  {
    appliesTo: ({ chart }) => chart?.basis === "reference" && isProportion(chart),
    text: "If the reference has outlier windows, the alert leaves them out and the table does not.",
  },
  {
    appliesTo: ({ chart }) => chart?.measure === "value_proportion",
    text:
      "The alert's share leaves out missing values. The table's shares are of all rows, and its marked bins may hold " +
      "more than the alert's values.",
  },
  {
    appliesTo: ({ chart }) => chart?.measure === "median",
    text: "The store has counts by range, so a median is known only within the shaded band. Its bin is marked.",
  },
  {
    appliesTo: ({ chart, kind }) => chart?.pooled_since || (!chart && kind === "slow_drift"),
    text: "The message pools several windows. The table shows this one alone.",
  },
  {
    appliesTo: ({ chart }) => chart && chart.history == null,
    text: "This report has the alert's figure only for the windows with such an alert.",
  },
  {
    appliesTo: ({ chart, kind }) => !chart && !COLUMN_ALERT_KINDS.includes(kind),
    text: "This alert was stored without its figures, so the charted bin may not be the one that its message names.",
  },
];

/** Explain a drift status that has no alert, or whose PSI is not above a threshold. Otherwise return null. */
function explainDriftStatus(trend, windowIndex, alerts) {
  if (getStatusName(trend.status[windowIndex]) !== "drift") return null;
  if (!alerts.length) return "One change is one alert, so this drift was raised on the whole table or another segment.";
  const threshold = trend.threshold[windowIndex];
  if (threshold == null) return "The window has too few rows for a PSI threshold. The alert is from another check.";
  if (trend.psi[windowIndex] > threshold) return null;
  const cause = alerts.some((alert) => alert.reference === "recent")
    ? "a sudden step from the recent windows"
    : "a change in one share, or one that lasts over several windows";
  return `The PSI is under its threshold. The finding is ${cause}, which has a threshold of its own.`;
}

function renderExplanations(view, trend, alerts) {
  const notes = [];
  const statusExplanation = explainDriftStatus(trend, view.windowIndex, alerts);
  if (statusExplanation) notes.push(renderNote(statusExplanation));
  for (const { appliesTo, text } of MESSAGE_EXPLANATIONS) {
    if (alerts.some(appliesTo)) notes.push(renderNote(text));
  }
  if (hidesRecentShares(view, alerts)) {
    notes.push(renderNote("In a segment, “recent” windows may include its own break, so their shares are left out."));
  }
  return notes;
}
