// Formatting of numbers and stored codes for display.

const NULL_TEXT = "–";
const TONES_BY_SEVERITY = ["none", "good", "warning", "critical"];

/** Create a function that formats a number with these `Intl.NumberFormat` options, and null as a dash. */
function createFormatter(options) {
  const numberFormat = new Intl.NumberFormat("en-US", options);
  return (value) => (value == null ? NULL_TEXT : numberFormat.format(value));
}

const formatInteger = createFormatter({ maximumFractionDigits: 0 });
const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });
const formatNumber = createFormatter({ maximumSignificantDigits: 4 });
const formatDistance = createFormatter({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
const formatShortPercent = createFormatter({ style: "percent", maximumSignificantDigits: 2 });
const formatFixedPercent = createFormatter({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });

/** Format a percentage with one decimal, or with two significant digits if it is under 1%. */
function formatProportion(proportion) {
  const isSmall = proportion > 0 && proportion < 0.01;
  return isSmall ? formatShortPercent(proportion) : formatFixedPercent(proportion);
}

/** Format the closed interval from `low` to `high`, or one number if they are equal. */
function formatInterval(low, high) {
  return low === high ? formatNumber(low) : `${formatNumber(low)} to ${formatNumber(high)}`;
}

/** Format a count with its noun, such as "1 row" or "1,200 rows". */
function formatCount(count, noun) {
  const pluralSuffix = count === 1 ? "" : "s";
  return `${formatInteger(count)} ${noun}${pluralSuffix}`;
}

/** Join the truthy `parts` with a middle dot. */
const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

/** Return the `{text, tone}` of a code. An unlisted code is capitalised, with spaces for underscores. */
function getLabel(code) {
  const defaultText = code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
  return report.labels[code] ?? { text: defaultText, tone: "none" };
}

/** Return a number that is higher for a more severe code. */
const getSeverityRank = (code) => TONES_BY_SEVERITY.indexOf(getLabel(code).tone);
