// Finds a search's text in a row, and marks it. The rules for case and white space are those of store/text_search.py.
const ALIKE = ["iIİı", "σςΣ"];
const [BEFORE_MATCH, AFTER_MATCH, MAX_MARKS] = [30, 90, 100];

function patternOf(text) {
  const oneLetter = (letter) => {
    const forms = [letter, letter.toLowerCase(), letter.toUpperCase(), letter.toUpperCase().toLowerCase()];
    const cases = ALIKE.find((group) => group.includes(letter)) ?? forms.filter((form) => [...form].length === 1);
    return `[${[...cases].map((each) => `\\u{${each.codePointAt(0).toString(16)}}`).join("")}]`;
  };
  const source = text.replace(/(\s+)|([sS]{2}|[ßẞ])|./gsu, (letter, space, sharpS) =>
    space ? "\\s+" : sharpS ? "(?:[sS]{2}|[ßẞ])" : oneLetter(letter),
  );
  return text ? new RegExp(source, "gu") : null;
}

// Takes a list of places, each with its text.
function firstMatch(texts, pattern) {
  for (const [place, text] of texts) {
    const [found] = text.matchAll(pattern);
    if (!found) continue;
    const [start, end] = [Math.max(0, found.index - BEFORE_MATCH), found.index + found[0].length + AFTER_MATCH];
    const whole = text.slice(start, end).replace(/^\p{Cs}|\p{Cs}$/gu, ""); // without half of a character
    return { place, excerpt: `${start ? "…" : ""}${whole}${end < text.length ? "…" : ""}` };
  }
  return null;
}

const searchedParts = (root) =>
  all("[dir=auto], summary code", root).filter((part) => !part.closest(".unsearched") && !part.querySelector("[dir=auto]"));

// A match may run across several nodes, where the words in which two answers differ are marked.
function markIn(part, pattern) {
  const spans = [];
  for (const found of part.textContent.matchAll(pattern)) {
    if (spans.unshift([found.index, found.index + found[0].length]) === MAX_MARKS) break;
  }
  const [walker, nodes] = [document.createTreeWalker(part, NodeFilter.SHOW_TEXT), []];
  while (spans.length && walker.nextNode()) nodes.push(walker.currentNode);
  let offset = 0;
  for (const node of nodes) {
    const length = node.length;
    for (const [start, end] of spans.filter(([start, end]) => start < offset + length && end > offset)) {
      const range = new Range();
      range.setStart(node, Math.max(0, start - offset));
      range.setEnd(node, Math.min(length, end - offset));
      range.surroundContents(Object.assign(document.createElement("mark"), { className: "match" }));
    }
    offset += length;
  }
}

function markMatches(root, pattern) {
  for (const mark of all("mark.match", root)) {
    const parent = mark.parentNode;
    mark.replaceWith(...mark.childNodes);
    parent.normalize();
  }
  if (pattern) for (const part of searchedParts(root)) markIn(part, pattern);
}

// Unfolds and scrolls an opened row's parts, until its first match is in sight.
function revealMatch(detail) {
  const mark = detail?.querySelector("mark.match");
  if (!mark) return;
  for (let part = mark; part !== detail; part = part.parentNode) if (part.matches("details")) part.open = true;
  const box = mark.closest(".text");
  if (box) box.scrollTop += mark.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 2;
}

document.addEventListener("toggle", ({ target }) => target.matches(".row[open]") && revealMatch(target.querySelector(".detail")), true);

// A served page says what was searched for. After a refresh, the marks that remain are left, as is a selection in them.
function markPage() {
  for (const root of all("[data-search]:not([data-search=''])")) {
    const pattern = patternOf(root.dataset.search);
    for (const part of searchedParts(root)) if (!part.querySelector("mark.match")) markIn(part, pattern);
  }
}
document.addEventListener("refreshed", markPage);
addEventListener("DOMContentLoaded", () => {
  markPage();
  revealMatch(document.querySelector("[data-search] > .detail"));
});
