// The overview page, which follows the summary of templates/summary.html, and the model page.

const OVERVIEW_FEATURE_COUNT = 12;

function renderOpenIncidentsCard(view) {
  let controls = null;
  if (report.n_incidents > 0) {
    controls = renderPageLink({ page: "incidents" }, `All ${formatCount(report.n_incidents, "incident")}`);
  }
  const openIncidents = monitorData.incidents.filter(isOpen);
  const content = openIncidents.length > 0 ? renderIncidentTable(view, openIncidents) : renderNote("None.");
  return renderCard({ id: "open-incidents", title: "Open incidents", controls }, content);
}

function renderOverviewPage(view) {
  const incidentsCard = renderOpenIncidentsCard(view);
  if (!report.features.length) return incidentsCard;

  const featuresLink = renderPageLink({ page: "features" }, "Search, or choose a segment");
  const featuresCard = renderFeaturesCard(view, featuresLink, { rowLimit: OVERVIEW_FEATURE_COUNT });
  const charts = [renderVolumeChart(view)];
  const metric = getSelectedMetric(view);
  if (metric) charts.push(renderPerformanceChart(view, metric));
  const chartsCard = createElement("section", { class: "card" }, renderColumns(charts));
  return [incidentsCard, featuresCard, chartsCard];
}

function renderModelPage(view) {
  const cards = [];
  if (WHOLE_TABLE_INDEX in monitorData.performance) {
    cards.push(renderPerformancePanel(view, renderSegmentPicker(view)));
    cards.push(renderPerformanceBySegment(view));
  }
  if (Object.keys(monitorData.joint).length > 0) cards.push(renderJointDriftPanel(view, "joint"));
  return cards;
}
