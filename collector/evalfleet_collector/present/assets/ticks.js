// The experiments that are ticked for comparing are kept for the browser's tab, through every page of the list,
// until they are used.
const TICKS_KEY = "evalfleet-ticks";
let ticks = new Set();

function showTicks() {
  const bar = document.getElementById("ticks");
  if (!bar) return;
  for (const box of all("input[name=id]", bar.closest("form"))) box.checked = ticks.has(box.value);
  const list = bar.querySelector(".chips"), limit = Number(bar.dataset.limit);
  for (const chip of all("button", list)) if (!ticks.has(chip.value)) chip.remove();
  const listed = all("button", list).map((chip) => chip.value);
  for (const id of ticks) {
    if (listed.includes(id)) continue;
    const chip = { type: "button", className: "chip busy", value: id, textContent: `${id} ✕`, ariaLabel: `Untick ${id}` };
    list.append(Object.assign(document.createElement("button"), chip));
  }
  bar.querySelector(".hint").hidden = ticks.size > 0;
  bar.querySelector("output").value = ticks.size ? `${ticks.size} ticked${ticks.size > limit ? `, of at most ${limit}` : ""}` : "";
  bar.querySelector(".clear").hidden = ticks.size === 0;
  bar.querySelector(".primary").disabled = ticks.size < 2 || ticks.size > limit;
  bar.querySelector(".primary").textContent = ticks.size > 2 ? `Rank ${ticks.size}` : "Compare";
}

// A browser may refuse storage. The ticks then last as long as the page.
function loadTicks() {
  try {
    ticks = new Set(JSON.parse(sessionStorage.getItem(TICKS_KEY)));
  } catch {}
  showTicks();
}

function saveTicks() {
  try {
    sessionStorage.setItem(TICKS_KEY, JSON.stringify([...ticks]));
  } catch {}
  showTicks();
}

const isInList = (element) => Boolean(element.closest("form")?.querySelector("#ticks"));

document.addEventListener("change", ({ target }) => {
  if (!isInList(target)) return;
  ticks[target.checked ? "add" : "delete"](target.value);
  saveTicks();
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("#ticks .chip")) ticks.delete(target.value);
  else if (target.matches("#ticks .clear")) ticks.clear();
  else return;
  document.getElementById("ticks").focus({ preventScroll: true }); // the button is about to go
  saveTicks();
});
document.addEventListener("formdata", ({ target, formData }) => {
  if (!isInList(target)) return;
  formData.delete("id");
  for (const id of ticks) formData.append("id", id);
  ticks.clear();
  saveTicks();
});
document.addEventListener("refreshed", showTicks);
addEventListener("pageshow", loadTicks);
