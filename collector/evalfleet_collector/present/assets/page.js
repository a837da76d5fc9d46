"use strict";
const FIRST_ROWS = 50;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A report filters its own rows. Each row's `data-tags` lists the "outcome:metric" pairs that it matches.
for (const form of all("form[data-filters]")) {
  const list = document.getElementById(form.dataset.filters);
  const more = document.getElementById(`${list.id}-more`);
  const rows = all(".row", list).map((row) => ({ row, tags: JSON.parse(row.dataset.tags) }));
  const textOf = (entry) =>
    (entry.text ??= all("[dir=auto], summary code", entry.row).map((part) => part.textContent).join("\n").toLowerCase());
  const show = (limit) => {
    const { q, outcome, metric } = form.elements;
    const [text, tag] = [q.value.trim().toLowerCase(), `${outcome.value}:${metric.value}`];
    let matches = 0;
    for (const entry of rows) {
      const matching = entry.tags.includes(tag) && (!text || textOf(entry).includes(text));
      entry.row.hidden = !matching || ++matches > limit;
    }
    form.querySelector("output").value = `${matches.toLocaleString("en")} of ${rows.length.toLocaleString("en")} match`;
    list.querySelector(".empty").hidden = matches > 0;
    more.hidden = matches <= limit;
    more.onclick = () => show(limit * 2);
  };
  form.addEventListener("input", () => show(FIRST_ROWS));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  show(FIRST_ROWS);
}

// A report holds each image once.
const sources = new Map(all("img[data-image][src]").map((image) => [image.dataset.image, image.src]));
for (const image of all("img[data-image]:not([src])")) image.src = sources.get(image.dataset.image);

function offerComparison() {
  const button = document.getElementById("compare");
  if (button) button.disabled = all("input[name=id]:checked").length < 2;
}
document.addEventListener("change", offerComparison);
addEventListener("pageshow", offerComparison);

// A served page fetches itself again while its content is `data-live`, keeping ticks, focus and scrolling.
function swap(part, fresh) {
  const ticked = all("input:checked", part).map((box) => box.value);
  const controls = (root) => all("a, input, select, button, summary, [tabindex]", root);
  const focus = controls(part).indexOf(document.activeElement);
  const scrolls = all(".scroll", part).map((box) => box.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  for (const box of all("input[type=checkbox]", part)) box.checked = ticked.includes(box.value);
  all(".scroll", part).forEach((box, index) => (box.scrollLeft = scrolls[index] ?? 0));
  controls(part)[focus]?.focus({ preventScroll: true });
  offerComparison();
}

async function fetchAgain() {
  const reply = await fetch(location.href);
  return reply.status < 500 ? new DOMParser().parseFromString(await reply.text(), "text/html") : null;
}

async function keepLive(content) {
  let shown = content.innerHTML;
  while (content.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    if (document.hidden || !getSelection().isCollapsed) continue;
    const page = await fetchAgain().catch(() => null);
    const fresh = page?.getElementById("content");
    document.getElementById("stale").hidden = Boolean(fresh);
    if (!fresh) continue;
    document.title = page.title;
    content.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
    if (fresh.innerHTML !== shown) {
      shown = fresh.innerHTML;
      swap(content, fresh);
    }
  }
}
all("#content").forEach(keepLive);
