"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A report filters the rows that it holds. Each row's `data-tags` lists the "outcome:metric" pairs that it matches.
for (const form of all("form[data-filters]")) {
  const list = document.getElementById(form.dataset.filters);
  const rows = all(".row", list).map((row) => ({ row, tags: JSON.parse(row.dataset.tags) }));
  const textOf = (entry) =>
    (entry.text ??= all("[dir=auto], summary code", entry.row).map((part) => part.textContent).join("\n").toLowerCase());
  const filter = () => {
    const { q, outcome, metric } = form.elements;
    const text = q.value.trim().toLowerCase();
    for (const entry of rows) {
      entry.row.hidden = !(entry.tags.includes(`${outcome.value}:${metric.value}`) && (!text || textOf(entry).includes(text)));
    }
    const shown = rows.filter((entry) => !entry.row.hidden).length;
    form.querySelector("output").value = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")} shown`;
    list.querySelector(".empty").hidden = shown > 0;
  };
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  filter();
}

function offerComparison() {
  const button = document.getElementById("compare");
  if (button) button.disabled = all("input[name=id]:checked").length !== 2;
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
  all(".scroll", part).forEach((box, place) => (box.scrollLeft = scrolls[place] ?? 0));
  controls(part)[focus]?.focus({ preventScroll: true });
  offerComparison();
}

async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    const reply = await fetch(location.href).catch(() => null);
    const html = reply?.ok && (await reply.text().catch(() => null));
    document.getElementById("stale").hidden = Boolean(html);
    if (html) {
      const page = new DOMParser().parseFromString(html, "text/html");
      const [content, fresh] = [document, page].map((source) => source.getElementById("content"));
      content.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
      document.title = page.title;
      if (fresh.innerHTML !== content.innerHTML) swap(content, fresh);
    }
  }
  keepLive();
}

function keepLive() {
  if (document.querySelector("[data-live]")) setTimeout(refresh, 1500);
}
keepLive();
