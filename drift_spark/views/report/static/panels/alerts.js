// The alerts of the selected window, which a panel shows above its charts.

const REFERENCE_DESCRIPTIONS = { frozen: "the reference", recent: "the recent windows" };

function renderAlertItem(view, { severity, kind, reference, message, window, subject }) {
  const { incident } = subject;
  const checkText = [getLabel(kind).text, reference && ` against ${REFERENCE_DESCRIPTIONS[reference]}`];
  const heading = createElement(
    "p",
    {},
    renderBadge(severity),
    createElement("b", {}, checkText),
    renderSmall(`alerts since ${subject.since}`),
    incident !== view.incident && renderIncidentLink(incident, "Open its incident", subject, window),
  );
  return createElement("li", { class: severity }, heading, createElement("p", {}, message));
}

const filterWindowAlerts = (view, alerts) => alerts.filter((alert) => alert.window === view.windowIndex);

/** Render those of `alerts` that are in the selected window. Return null if there are none. */
function renderWindowAlerts(view, alerts) {
  const items = filterWindowAlerts(view, alerts).map((alert) => renderAlertItem(view, alert));
  return items.length > 0 ? createElement("ul", { class: "alerts" }, items) : null;
}
