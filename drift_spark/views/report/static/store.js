// The entry point of a store's page. It redirects #incident=ID to the report that has the incident,
// so that monitors can share one URL.

const fileNameByIncident = new Map(JSON.parse(document.getElementById("incident-reports").textContent));

function redirectToIncident() {
  const incidentId = new URLSearchParams(location.hash.slice(1)).get("incident");
  const fileName = fileNameByIncident.get(incidentId);
  if (fileName) location.replace(encodeURIComponent(fileName) + location.hash);

  const notice = document.getElementById("unknown");
  notice.querySelector("span").textContent = incidentId;
  notice.hidden = incidentId == null || fileName != null;
}

addEventListener("hashchange", redirectToIncident);
redirectToIncident();
explainDigests(document);
