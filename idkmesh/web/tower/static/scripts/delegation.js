// A delegation's page: live updates and logs.

async function checkForNews(path) {
  const shown = one("#head").dataset;
  if (!("open" in shown) || !one("#stale").hidden) return;
  const now = await (await request(`${path}/pulse`)).json();
  for (const view of all("#progress")) view.textContent = now.progress.join("\n");
  if ("deciding" in shown) {
    // Never replace evidence while the user is deciding on it. Show the "has changed" notice instead.
    one("#stale").hidden = now.evidence === shown.evidence;
  } else if (now.seq !== Number(shown.seq)) {
    update(await fetchPage(path + location.search));
  }
}

async function showLogs() {
  for (const log of all(".log[open]:not([data-ended])")) {
    const { text, cut, live, final } = await (await request(log.dataset.tail)).json();
    const view = one("pre", log);
    const isSelected = !getSelection().isCollapsed && getSelection().containsNode(view, true);
    const follows = !isSelected && view.scrollHeight - view.scrollTop - view.clientHeight < 30;
    const words = (cut ? "… the raw log has what came before\n" : "") + (text || "Nothing is written.");
    // Appending keeps the selection and the scroll position. Replacing the text would lose both.
    if (words.startsWith(view.textContent)) view.append(words.slice(view.textContent.length));
    else if (follows || (!live && !isSelected)) view.textContent = words;
    if (follows) view.scrollTop = view.scrollHeight;
    one(".badge", log).hidden = !live;
    log.toggleAttribute("data-ended", final && view.textContent === words);
  }
}

onReady(() => {
  const path = one("main").dataset.delegation;
  if (!path) return;
  const show = () => showLogs().catch(() => {});
  every(1000, () => checkForNews(path));
  every(1000, showLogs);
  document.addEventListener("toggle", ({ target }) => target.matches(".log") && show(), true);
  show();
});
