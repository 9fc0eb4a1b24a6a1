// Every page works without this. It adds live updates, logs, and the diff's further lines.
"use strict";

const root = document.documentElement;
root.classList.add("js");
if (localStorage.theme) root.dataset.theme = localStorage.theme;
localStorage.sessionRoot = root.dataset.root; // Read by resume.js.

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));

async function request(url, options) {
  const strip = one("#offline");
  const response = await fetch(url, options).catch((error) => {
    strip.textContent = "The service does not answer. This page goes on when it is back.";
    strip.hidden = false;
    throw error;
  });
  strip.textContent = "You are signed out. Run `idkmesh open` to sign in again.";
  strip.hidden = response.status !== 401;
  if (response.status === 401) throw new Error("signed out");
  return response;
}

async function fetchPage(url, options) {
  const page = new DOMParser().parseFromString(await (await request(url, options)).text(), "text/html");
  localise(page);
  return page;
}

// Polls while the tab is visible. After a failure it tries again at the next interval.
async function every(ms, action) {
  for (;;) {
    await pause(ms);
    if (!document.hidden) await action().catch(() => {});
  }
}

function localise(within) {
  for (const time of all("time", within)) {
    const moment = new Date(time.dateTime);
    time.title = moment.toLocaleString();
    if (time.classList.contains("clock")) time.textContent = moment.toLocaleTimeString([], { hourCycle: "h23" });
  }
}

// Replaces each live element whose `data-live` version has changed. Without a version, the content is compared.
function update(page, selector = "[data-live]") {
  for (const old of all(selector)) {
    const fresh = page.getElementById(old.id);
    if (!fresh || (old.dataset.live && old.dataset.live === fresh.dataset.live)) continue;
    for (const fold of old.dataset.live ? [] : all("details[id]", old)) {
      page.getElementById(fold.id)?.toggleAttribute("open", fold.open);
    }
    if (old.isEqualNode(fresh)) continue;
    const focused = old.contains(document.activeElement) && document.activeElement.id;
    old.replaceWith(fresh);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

function watchDelegation(path) {
  every(1000, showLogs);
  every(1000, async () => {
    const shown = one("#head").dataset;
    if (!("open" in shown) || !one("#stale").hidden) return;
    const now = await (await request(`${path}/pulse`)).json();
    if ("deciding" in shown) {
      // Never replace evidence while the user is deciding on it. Show the "has changed" notice instead.
      one("#stale").hidden = now.evidence === shown.evidence;
    } else if (now.seq !== Number(shown.seq)) {
      update(await fetchPage(path + location.search));
      watchPieces();
    }
  });
  document.addEventListener("toggle", showLogs, true);
  one("main").addEventListener("click", async ({ target }) => {
    if (!target.matches("[data-load-all]")) return;
    target.hidden = true;
    for (const piece of all(".later")) await loadPiece(piece);
  });
  watchPieces();
  showLogs();
}

async function showLogs() {
  for (const log of all(".log[open]:not([data-ended])")) {
    const { text, cut, live, final } = await (await request(log.dataset.tail)).json();
    const view = one("pre", log);
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
    const words = (cut ? "… the raw log has what came before\n" : "") + (text || "Nothing is written.");
    if (view.textContent !== words && (atEnd || !live)) view.textContent = words;
    if (atEnd) view.scrollTop = view.scrollHeight;
    one(".badge", log).hidden = !live;
    log.toggleAttribute("data-ended", final);
  }
}

const pieceObserver = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && loadPiece(entry.target)),
  { rootMargin: "2500px 0px" },
);

function watchPieces() {
  for (const piece of all(".later")) {
    piece.style.setProperty("--rows", piece.dataset.rows);
    pieceObserver.observe(piece);
    one("[data-load-all]").hidden = false;
  }
}

async function loadPiece(place) {
  if (place.ariaBusy) return;
  place.ariaBusy = "true";
  const piece = await fetchPage(one("a", place).href).then((page) => one(".piece", page), () => null);
  place.ariaBusy = null;
  if (!piece) return;
  pieceObserver.unobserve(place);
  piece.style.setProperty("--rows", place.dataset.rows);
  piece.classList.add("fetched");
  place.replaceWith(piece);
}

function previewWhileTyping(form) {
  let latest = 0;
  async function preview(delay) {
    const turn = ++latest;
    one("#preview").ariaBusy = "true";
    one("[name=dispatch]")?.setAttribute("disabled", "");
    await pause(delay);
    if (turn !== latest) return;
    const body = new URLSearchParams(new FormData(form));
    const page = await fetchPage(form.action, body.get("text").trim() ? { method: "POST", body } : {});
    if (turn === latest) update(page, "#preview");
  }
  form.addEventListener("input", () => preview(400));
  form.addEventListener("submit", (event) => {
    if (event.submitter?.name === "dispatch") return;
    event.preventDefault();
    preview(0);
  });
}

function checkHealth(form) {
  async function check(event) {
    event?.preventDefault();
    const button = one("button", form);
    button.disabled = true;
    await fetchPage(form.action, { method: "POST" }).then((page) => update(page, "[data-probed]"), () => {});
    button.disabled = false;
  }
  form.addEventListener("submit", check);
  check();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-theme-switch]")) {
    const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  }
  if (target.dataset.copy) {
    navigator.clipboard?.writeText(target.dataset.copy).then(() => (target.textContent = "Copied"));
  }
  if (!target.closest(".menu")) one(".menu").open = false;
});

// Disable the button, since a second click would be refused as stale and hide the first click's success.
document.addEventListener("submit", ({ target }) => {
  if (target.matches("[data-once]")) one("button", target).disabled = true;
});
addEventListener("pageshow", () => all("[data-once] button").forEach((button) => (button.disabled = false)));

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") one(".menu").open = false;
  const step = { j: 1, k: -1 }[event.key];
  if (!step || event.target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const stops = all(".row, .file > summary");
  stops[Math.max(stops.indexOf(document.activeElement) + step, 0)]?.focus();
});

document.addEventListener("DOMContentLoaded", () => {
  const { delegation, refresh } = one("main").dataset;
  localise(document);
  if (delegation) watchDelegation(delegation);
  if (refresh !== undefined) every(4000, async () => update(await fetchPage(location.href)));
  if (one("#draft")) previewWhileTyping(one("#draft"));
  if (one("#probe")) checkHealth(one("#probe"));
});
