// The explanation of digests, which stand for private values. core/privacy/digests.py defines their format.

const DIGEST_PATTERN = /#h(?:[0-7][0-9a-f]{3}|----)/;
/** The elements that show labels. The options of a closed drop-down list are not among them. */
const TEXT_SELECTOR = "h1, h2, figcaption, p, th, td, dd";

function describeDigest(digest) {
  if (digest === "#h----") return `${digest} stands for a private value of which the store kept nothing.`;
  const command = `drift-spark find CONFIG COLUMN ${digest.slice(1)}`;
  return `A label such as ${digest} is the hash of a private value. “${command}” looks it up in the source.`;
}

/** Append an explanation to each card under `root` that shows a digest. */
function explainDigests(root) {
  for (const card of root.querySelectorAll(".card")) {
    const texts = [...card.querySelectorAll(TEXT_SELECTOR)].map((element) => element.textContent);
    const [digest] = texts.join(" ").match(DIGEST_PATTERN) ?? [];
    if (!digest) continue;
    const note = document.createElement("p");
    note.className = "note digest";
    note.textContent = describeDigest(digest);
    card.append(note);
  }
}
