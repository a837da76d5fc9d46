const FIRST_ROWS = 50;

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
