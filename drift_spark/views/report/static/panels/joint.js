// Joint drift: the checks that test all features together.

const SIGNIFICANT_P_VALUE = 0.05;
const P_VALUE_EXPLANATION =
  "The p-value is small, so this window differs from the reference by more than sampling noise. " +
  "The status is OK because the value is under the threshold, which allows for the variation of normal windows.";

function renderJointDriftMethod(view, method, series) {
  const { windowIndex } = view;
  const statistics = renderDefinitionList([
    ["Status", renderBadge(series.status[windowIndex] ?? "no_result")],
    ["Value", formatNumber(series.value[windowIndex])],
    ["Threshold", formatNumber(series.threshold[windowIndex])],
    ["p-value", series.p_value[windowIndex]?.toPrecision(2) ?? NULL_TEXT],
    ["Rows sampled", formatInteger(series.n_rows[windowIndex])],
  ]);
  const driftedValues = maskValues(series.value, (index) => series.status[index] === "drift");
  const chart = renderChart(view, {
    id: `${method}-chart`,
    title: getLabel(method).text,
    segmentIndex: WHOLE_TABLE_INDEX,
    lines: [
      { label: "Value", values: series.value, color: "series" },
      { label: "Threshold", values: series.threshold, color: "ink", style: "dashed" },
      { label: "Drift", values: driftedValues, color: "critical", style: "points" },
    ],
  });
  const topFeatures = series.features[windowIndex] ?? [];
  const pValue = series.p_value[windowIndex] ?? 1;
  const needsExplanation = series.status[windowIndex] === "ok" && pValue < SIGNIFICANT_P_VALUE;
  return [
    chart,
    statistics,
    needsExplanation && renderNote(P_VALUE_EXPLANATION),
    topFeatures.length > 0 && renderNote(`It relied most on ${topFeatures.join(", ")}.`),
  ];
}

function renderJointDriftPanel(view, id = "evidence") {
  const methods = Object.entries(monitorData.joint);
  const columns = methods.map(([method, series]) => renderJointDriftMethod(view, method, series));
  return renderCard(
    { id, title: "Joint drift", subtitle: formatSegmentAndWindow(view, WHOLE_TABLE_INDEX) },
    renderWindowAlerts(view, getPanelAlerts("joint", WHOLE_TABLE_INDEX)),
    renderColumns(columns),
  );
}
