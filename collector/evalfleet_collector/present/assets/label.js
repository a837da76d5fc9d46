// The label page's keys. While its buttons are animated they are resting, and nothing is sent: see label.css.
for (const choices of all(".label-choices")) {
  choices.addEventListener("submit", (event) => {
    const resting = choices.getAnimations();
    for (const rest of resting) rest.currentTime = 0; // so that drumming on a key never gets through
    if (resting.length) event.preventDefault();
    else choices.animate({ filter: ["grayscale(1)", "grayscale(1)"] }, 3000); // it ends, in case loading is cancelled
  });
  document.addEventListener("keydown", (event) => {
    if (event.repeat || event.isComposing || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    if (event.target.closest("input, textarea, select, [contenteditable]")) return;
    // A layout with no Latin letters has the keys in their usual places.
    const letter = /^[ -~]+$/.test(event.key) ? event.key.toUpperCase() : event.code.replace("Key", "");
    const button = all("button", choices).find((each) => each.getAttribute("aria-keyshortcuts") === letter);
    if (!button) return;
    event.preventDefault();
    button.click();
  });
  // A page that Back brings out of memory shows an item that has been labelled since.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
