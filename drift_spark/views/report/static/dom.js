// DOM construction helpers. Text is only ever inserted as text nodes, so it needs no escaping.

const getElement = (id) => document.getElementById(id);
const isRenderable = (child) => child != null && child !== false && child !== "";

/**
 * Create an element. An attribute whose value is a function becomes a listener for the event of that name.
 * `children` may be nested in arrays. Null attributes, and null, false or empty children, are skipped.
 */
function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isRenderable));
  return element;
}

const renderNote = (...children) => createElement("p", { class: "note" }, children);
const renderSmall = (...children) => createElement("small", {}, children);
const renderNotice = (...children) => createElement("p", { class: "notice" }, children);

/** Render a note on `count` items that the report omits, or nothing if `count` is 0. */
function renderOmissionNote(count, noun, explanation) {
  return count > 0 ? renderNote(`${formatCount(count, noun)} ${explanation}`) : null;
}

/** Lay out the items of `contents` side by side. */
function renderColumns(contents) {
  const columns = contents.map((content) => createElement("div", {}, content));
  return createElement("div", { class: "columns" }, columns);
}

function renderBadge(code) {
  const { text, tone } = getLabel(code);
  return createElement("span", { class: `badge ${tone}` }, text);
}

/** Render a titled section. `subtitle` names the segment and windows shown, and `controls` go beside it. */
function renderCard({ id, title, subtitle, controls }, ...children) {
  const heading = createElement(
    "div",
    { class: "heading" },
    createElement("h2", {}, title),
    subtitle && createElement("p", { class: "note covers" }, subtitle),
    controls && createElement("div", { class: "tools" }, controls),
  );
  return createElement("section", { class: "card", id }, heading, children);
}

/** Render `[name, value]` pairs, skipping falsy entries. */
function renderDefinitionList(entries) {
  const list = createElement("dl", { class: "facts" });
  for (const [name, value] of entries.filter(Boolean)) {
    list.append(createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value)));
  }
  return list;
}

/** Render a drop-down list that sets the URL parameter `paramName`. `options` are `[value, text]` pairs. */
function renderPicker(paramName, title, options, selectedValue) {
  const handleChange = (event) => pushParams({ [paramName]: event.target.value });
  const select = createElement("select", { id: `${paramName}-picker`, "aria-label": title, change: handleChange });
  for (const [value, text] of options) {
    const selected = value === selectedValue ? "" : null;
    select.append(createElement("option", { value, selected }, text));
  }
  return createElement("label", {}, title, select);
}

function renderSegmentPicker(view) {
  if (report.segments.length < 2) return null;
  const options = report.segments.map((name) => [name, name]);
  return renderPicker("segment", "Segment", options, report.segments[view.segmentIndex]);
}
