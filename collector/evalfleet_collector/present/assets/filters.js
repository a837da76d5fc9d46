const FIRST_ROWS = 50;

// A report filters its own rows. Each row's `data-tags` lists the "outcome:metric" pairs that it matches, `data-slices`
// the slices that it is in, and `data-texts` what a search covers. Without the last, that is the text of the row.
function rowsOf(list) {
  return all(".row", list).map((row) => {
    let texts;
    const ownTexts = () => searchedParts(row).map((part) => ["", part.textContent]);
    return {
      row,
      tags: JSON.parse(row.dataset.tags),
      slices: JSON.parse(row.dataset.slices ?? "[]"),
      texts: () => (texts ??= row.dataset.texts ? JSON.parse(row.dataset.texts) : ownTexts()),
      marked: "",
    };
  });
}

function showMatch(entry, text, pattern, match) {
  if (entry.marked === text) return;
  entry.marked = text;
  const line = entry.row.querySelector(".found");
  if (line) {
    line.hidden = !match;
    line.firstElementChild.textContent = match?.place ?? "";
    line.lastElementChild.textContent = match?.excerpt ?? "";
  }
  markMatches(entry.row, pattern);
}

function filterOf(form) {
  const list = document.getElementById(form.dataset.filters);
  const [more, rows] = [document.getElementById(`${list.id}-more`), rowsOf(list)];
  const show = (limit = FIRST_ROWS) => {
    const { q, outcome, metric, slice } = form.elements;
    const [text, tag] = [q.value.trim(), `${outcome.value}:${metric.value}`];
    const pattern = patternOf(text);
    let matches = 0;
    for (const entry of rows) {
      const chosen = entry.tags.includes(tag) && (!slice?.value || entry.slices.includes(slice.value));
      const match = chosen && pattern ? firstMatch(entry.texts(), pattern) : null;
      entry.row.hidden = !chosen || (pattern && !match) || ++matches > limit;
      if (!entry.row.hidden) showMatch(entry, text, pattern, match);
    }
    form.querySelector("output").value = `${matches.toLocaleString("en")} of ${rows.length.toLocaleString("en")} match`;
    list.querySelector(".empty").hidden = matches > 0;
    more.hidden = matches <= limit;
    more.onclick = () => {
      show(limit * 2);
      all(".row:not([hidden]) > summary", list)[limit].focus();
    };
  };
  const fields = all("[name]", form).map((field) => [`${form.closest("section").id}.${field.name}`, field]);
  return { form, fields, show };
}

// The address holds a report's filters, as in #rows?rows.outcome=failed. A file's query may belong to its host.
function keepInAddress(filters) {
  const fields = filters.flatMap((filter) => filter.fields);
  const fragment = () => location.hash.slice(1).split(/\?(.*)/s);
  const write = () => {
    const query = new URLSearchParams(fields.filter(([, field]) => field.value).map(([name, field]) => [name, field.value]));
    const hash = fragment()[0] + (query.size ? `?${query}` : "");
    history.replaceState({ ...history.state, seen: true }, "", location.href.split("#")[0] + (hash && `#${hash}`));
  };
  const read = (isNew = !history.state?.seen) => {
    const [target, query] = fragment();
    if (query || !isNew) {
      // Otherwise, a plain link to a section was followed, which leaves the filters as they are.
      const given = new URLSearchParams(query);
      for (const [name, field] of fields) {
        field.value = given.get(name) ?? "";
        if (field.selectedIndex < 0) field.value = "";
      }
    }
    for (const filter of filters) filter.show();
    const section = query && isNew && document.getElementById(target || query.split(".")[0]);
    if (section) {
      section.tabIndex = -1;
      section.focus({ preventScroll: true });
      section.scrollIntoView();
    }
    write();
  };
  for (const { form, show } of filters) {
    form.addEventListener("input", () => (show(), write()));
    form.addEventListener("submit", (event) => event.preventDefault());
    form.setAttribute("autocomplete", "off");
    form.hidden = false;
  }
  addEventListener("hashchange", () => read());
  // A link to the address that is already open changes no hash.
  document.addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && read(true));
  read();
}

// Back returns to the rows that were open.
function keepOpenRows() {
  const rows = () => all("[data-search] > .row");
  for (const row of rows()) row.open = history.state?.open?.includes(row.dataset.key) ?? false;
  const remember = () =>
    history.replaceState({ ...history.state, open: rows().filter((row) => row.open).map((row) => row.dataset.key) }, "");
  document.addEventListener("toggle", ({ target }) => target.matches("[data-search] > .row") && remember(), true);
}

addEventListener("DOMContentLoaded", () => {
  const filters = all("form[data-filters]").map(filterOf);
  if (filters.length) keepInAddress(filters);
  keepOpenRows();
});

// After Back, a browser fills a form in as it was left, which is not the filter that a served page's rows have.
addEventListener("pageshow", () => all("form.filters:not([data-filters])").forEach((form) => form.reset()));
