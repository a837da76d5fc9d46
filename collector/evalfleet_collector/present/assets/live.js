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
