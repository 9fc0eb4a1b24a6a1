// What every page uses. The files of this folder are served as one script, with this file first.
// Every page can be read, and every decision made, without the script.
"use strict";

const root = document.documentElement;
root.classList.add("js");
if (localStorage.theme) root.dataset.theme = localStorage.theme;
// resume.js reads these two.
localStorage.sessionRoot = root.dataset.root;
localStorage.sessionName = root.dataset.name;

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));
const onReady = (action) => document.addEventListener("DOMContentLoaded", () => action());

// Calls `action(element, event)` for events inside any element that matches, including elements that arrive later.
function on(type, selector, action) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) action(element, event);
  });
}

// Calls `action` for a letter key, unless the person is typing.
function onKey(key, action) {
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (event.key !== key || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

async function request(url, options) {
  const strip = one("#offline");
  const response = await fetch(url, options).catch((error) => {
    strip.textContent = "The service does not answer. This page goes on when it is back.";
    strip.hidden = false;
    throw error;
  });
  strip.textContent = "Your session has ended. Sign in with a new link, then reload. What you typed is kept.";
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
    fresh.dispatchEvent(new Event("updated", { bubbles: true }));
  }
}

// Calls `action` with the page once it has loaded, and later with each element that `update` puts in.
function onContent(action) {
  onReady(() => action(document));
  document.addEventListener("updated", ({ target }) => action(target));
}

function closeMenus(except) {
  for (const menu of all(".menu[open]")) menu.open = menu === except;
}

on("click", "html", (_, { target }) => closeMenus(target.closest(".menu")));
on("keydown", "html", (_, { key }) => key === "Escape" && closeMenus());
on("click", "[data-theme-switch]", () => {
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
});
on("click", "[data-copy]", (button) => {
  navigator.clipboard?.writeText(button.dataset.copy).then(() => (button.textContent = "Copied"));
});

onReady(() => {
  localise(document);
  if ("refresh" in one("main").dataset) every(4000, async () => update(await fetchPage(location.href)));
});
