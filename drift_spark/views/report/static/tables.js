// Tables with sorting, search and a row limit. The state of all three is kept in URL parameters.

/**
 * @typedef {object} Column
 * @property {string} [title]
 * @property {*} [header] The header's content, if it differs from `title`.
 * @property {string} className
 * @property {function(object): *} renderCell Returns the content of a row's cell.
 * @property {function(object): *} [getSortKey] Makes the column sortable.
 */

/** A table that exceeds its row limit by no more than this is shown in full. */
const ROW_LIMIT_TOLERANCE = 2;
/** A search term is a date with a time, or else a run of non-space characters. */
const SEARCH_TERM_PATTERN = /\d{4}-\d\d-\d\d \d\d:\d\d|\S+/g;
const collator = new Intl.Collator("en", { numeric: true });

const getSelectionAttributes = (isSelected) => ({ class: isSelected ? "chosen" : null });

function createNameColumn(title, getSortKey, renderCell) {
  return { title, className: "name", getSortKey, renderCell };
}

function createNumberColumn(title, getValue, formatValue) {
  return { title, className: "number", getSortKey: getValue, renderCell: (row) => formatValue(getValue(row)) };
}

function createStatusColumn(title, getCode) {
  return {
    title,
    className: "status",
    getSortKey: (row) => getSeverityRank(getCode(row)),
    renderCell: (row) => renderBadge(getCode(row)),
  };
}

/** Compare two sort keys, with nulls last in both directions. `direction` is 1 for ascending, -1 for descending. */
function compareSortKeys(left, right, direction) {
  if (left == null && right == null) return 0;
  if (left == null) return 1;
  if (right == null) return -1;
  const difference = typeof left === "string" ? collator.compare(left, right) : left - right;
  return difference * direction;
}

/** Sort by `sortParam`, which is a column's title, prefixed with a minus sign for descending order. */
function sortRows(rows, columns, sortParam = "") {
  const sortTitle = sortParam.replace(/^-/, "");
  const column = columns.find(({ title }) => title === sortTitle);
  if (!column?.getSortKey) return rows;
  const direction = sortParam.startsWith("-") ? -1 : 1;
  const entries = rows.map((row) => ({ row, key: column.getSortKey(row) }));
  entries.sort((left, right) => compareSortKeys(left.key, right.key, direction));
  return entries.map(({ row }) => row);
}

/** Render a header cell. The first click sorts a name column in ascending order, and any other in descending order. */
function renderHeaderCell(tableId, { title, header = title, className, getSortKey }, sortParam) {
  if (!getSortKey) return createElement("th", { scope: "col", class: className }, header);
  const ascendingParam = title;
  const descendingParam = `-${title}`;
  let ariaSort = null;
  let nextSortParam = className === "name" ? ascendingParam : descendingParam;
  if (sortParam === ascendingParam) {
    ariaSort = "ascending";
    nextSortParam = descendingParam;
  } else if (sortParam === descendingParam) {
    ariaSort = "descending";
    nextSortParam = ascendingParam;
  }
  const handleClick = () => pushParams({ [`${tableId}.sort`]: nextSortParam });
  const buttonId = `${tableId}-by-${title.replaceAll(" ", "-")}`;
  const button = createElement("button", { class: "sort", id: buttonId, click: handleClick }, title);
  return createElement("th", { scope: "col", class: className, "aria-sort": ariaSort }, button);
}

function renderTableRow(row, columns, attributes) {
  const cells = columns.map(({ title, className, renderCell }) => {
    const tag = className === "name" ? "th" : "td";
    return createElement(tag, { class: className, "data-title": title }, renderCell(row));
  });
  return createElement("tr", attributes, cells);
}

function renderRowLimitToggle(tableId, isTruncated) {
  const handleClick = () => pushParams({ [`${tableId}.all`]: isTruncated ? 1 : null });
  const text = isTruncated ? "Show all" : "Show fewer";
  return createElement("button", { id: `${tableId}-row-limit`, click: handleClick }, text);
}

/**
 * Render a table and its footer. Falsy entries of `options.columns` are skipped.
 * `options.matchesTerm(row, term)` makes the table searchable through `renderSearchBox`.
 */
function renderTable(view, options) {
  const { id, rows, className = "stacked", rowLimit = 25, getRowAttributes = () => ({}), matchesTerm } = options;
  const columns = options.columns.filter(Boolean);
  const sortParam = view.params[`${id}.sort`];
  const showsAllRows = `${id}.all` in view.params;
  const sortedRows = sortRows(rows, columns, sortParam);
  const body = createElement("tbody");
  const footer = createElement("p", { class: "note more", role: "status" });

  function updateRows(searchText = "") {
    const terms = matchesTerm ? parseSearchTerms(searchText) : [];
    const matchingRows = sortedRows.filter((row) => terms.every((term) => matchesTerm(row, term)));
    const exceedsLimit = matchingRows.length > rowLimit + ROW_LIMIT_TOLERANCE;
    const isTruncated = exceedsLimit && !showsAllRows;
    const visibleRows = isTruncated ? matchingRows.slice(0, rowLimit) : matchingRows;
    body.replaceChildren(...visibleRows.map((row) => renderTableRow(row, columns, getRowAttributes(row))));

    const matchCount = formatInteger(matchingRows.length);
    footer.replaceChildren();
    if (terms.length > 0) footer.append(`${matchCount} of ${formatInteger(rows.length)} match. `);
    if (isTruncated) footer.append(`The first ${visibleRows.length} of ${matchCount}. `);
    if (exceedsLimit) footer.append(renderRowLimitToggle(id, isTruncated));
  }

  updateRows(view.params.search);
  const headerCells = columns.map((column) => renderHeaderCell(id, column, sortParam));
  const header = createElement("thead", {}, createElement("tr", {}, headerCells));
  const handleFilter = (event) => updateRows(event.detail);
  const table = createElement("table", { id, class: className, filter: handleFilter }, header, body);
  return [table, footer];
}

function parseSearchTerms(searchText) {
  return searchText.toLowerCase().match(SEARCH_TERM_PATTERN) ?? [];
}

/** Render an input that filters the table `tableId` by sending it `filter` events. */
function renderSearchBox(view, tableId, placeholder) {
  function handleInput(event) {
    const searchText = event.target.value;
    replaceParams({ search: searchText || null });
    getElement(tableId).dispatchEvent(new CustomEvent("filter", { detail: searchText }));
  }

  return createElement("input", {
    type: "search",
    id: "search",
    value: view.params.search,
    input: handleInput,
    placeholder,
    "aria-label": placeholder,
    "aria-controls": tableId,
  });
}
