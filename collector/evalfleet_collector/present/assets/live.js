// A served page fetches itself again while its content is `data-live`, and changes only the nodes that differ. The rest
// stay as the reader left them, with their focus, selection, typed text and scrolling.
const LIVE_INTERVAL = 1500, LIVE_TIMEOUT = 30_000, LONGEST_PRESS = 10_000; // milliseconds
const IDLE_INTERVAL = 10_000, IDLE_AFTER = 40; // refreshes with no news, as of a run that may never be resumed
const delay = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// An `id` or a `data-key` tells a node from its siblings when they move. A script fills what is `data-scripted`.
const identityOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? node.dataset?.key ?? ""}`;

function patchNode(node, fresh) {
  if (node instanceof CharacterData) return patchText(node, fresh.data);
  if (node.hasAttribute("data-scripted")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  // A search's marks are not the server's, so they stay for as long as the text around them does.
  const isMarked = node.firstElementChild && [...node.children].every((child) => child.matches("mark.match"));
  if (!(isMarked && node.textContent === fresh.textContent)) patchChildren(node, fresh);
}

// A selection survives in the text before and after the change, and grows to cover what replaces its own text.
function patchText(node, text) {
  const old = node.data, shortest = Math.min(old.length, text.length);
  if (old === text) return;
  let [start, tail] = [0, 0];
  while (start < shortest && old[start] === text[start]) start++;
  while (start + tail < shortest && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.insertData(start, text.slice(start, text.length - tail));
  node.deleteData(text.length - tail, old.length - start - tail);
}

// Returns the node to patch into each wanted one, if there is any, and removes the others.
function counterparts(parent, wanted) {
  const spare = new Set(parent.childNodes);
  const take = (matches) => {
    for (const node of spare) if (matches(node) && spare.delete(node)) return node;
  };
  const unchanged = wanted.map((fresh) => take((node) => node.isEqualNode(fresh)));
  const found = wanted.map((fresh, n) => unchanged[n] ?? take((node) => identityOf(node) === identityOf(fresh)));
  for (const node of spare) node.remove();
  return found;
}

function patchChildren(parent, fresh) {
  const wanted = [...fresh.childNodes], { anchorNode, focusNode } = getSelection();
  const isInUse = (node) => [document.activeElement, anchorNode, focusNode].some((inner) => node.contains(inner));
  const found = counterparts(parent, wanted);
  let next = parent.firstChild;
  wanted.forEach((model, n) => {
    const node = found[n] ?? model;
    // Moving a node takes its focus, selection and scrolling, so the others are moved around it instead.
    const isAhead = found[n] && next?.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    const isNextElement = next instanceof CharacterData && next.nextElementSibling === node;
    if (node === next || (isAhead && (isNextElement || isInUse(node)))) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (found[n] && !node.isEqualNode(model)) patchNode(node, model);
  });
}

async function fetchAgain() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(LIVE_TIMEOUT) });
    return { status: reply.status, page: new DOMParser().parseFromString(await reply.text(), "text/html") };
  } catch {
    return {};
  }
}

function whyStale(status, page) {
  if (status === 401) return "Your session has ended, so this page is out of date. Reload it to sign in.";
  const cause = page?.querySelector(".dialog h1")?.textContent ?? "The server does not answer";
  return `${cause}, so this page may be out of date. It keeps trying.`;
}

let lastMarkup; // what other scripts have added to the content stays until the server has news

async function refresh(content) {
  const { status, page } = await fetchAgain();
  const fresh = status === 401 ? null : page?.getElementById("content");
  // What a page shows is worth more than an error, or than the news that its figures are being computed.
  const isPlaceholder = Boolean(content.querySelector(":scope > .dialog"));
  const isShown = fresh && (status === 200 || isPlaceholder);
  const notice = document.getElementById("stale");
  notice.hidden = Boolean(isShown) || status === 202;
  if (!notice.hidden) patchText(notice.firstChild, whyStale(status, page));
  if (!isShown || fresh.outerHTML === lastMarkup) return;
  lastMarkup = fresh.outerHTML;
  // A click is lost if its target moves between the press and the release.
  for (let waited = 0; content.matches(":active") && waited < LONGEST_PRESS; waited += 100) await delay(100);
  document.title = page.title;
  patchNode(content, fresh);
  if (isPlaceholder) document.getElementById(location.hash.slice(1) || "content")?.scrollIntoView({ block: "nearest" });
  document.dispatchEvent(new Event("refreshed"));
}

all("#content").forEach(async (content) => {
  let unchanged = 0;
  while (content.hasAttribute("data-live")) {
    await delay(unchanged < IDLE_AFTER ? LIVE_INTERVAL : IDLE_INTERVAL);
    const before = lastMarkup;
    if (!document.hidden) await refresh(content).catch(reportError);
    unchanged = document.hidden || lastMarkup !== before ? 0 : unchanged + 1;
  }
});
