// Keeps what a person has typed and not sent, in this browser, apart for each person and page.

const saved = {
  key: (name) => `${root.dataset.name} ${location.pathname.slice(root.dataset.root.length)} ${name}`,
  get: (name) => JSON.parse(localStorage.getItem(saved.key(name)))?.value,
  set: (name, value) => localStorage.setItem(saved.key(name), JSON.stringify({ value, at: Date.now() })),
};

const DRAFT_DAYS = 60;
for (const [key, text] of Object.entries(localStorage)) {
  if (text.startsWith('{"value"') && JSON.parse(text).at < Date.now() - DRAFT_DAYS * 864e5) localStorage.removeItem(key);
}

// After a form was accepted, the server names it in `sent`. Its draft is then no longer needed.
{
  const address = new URL(location);
  const sent = address.searchParams.get("sent");
  if (sent) {
    const prefix = sent === "task" ? `${root.dataset.name} /new task` : saved.key(sent);
    for (const key of Object.keys(localStorage)) if (`${key} `.startsWith(`${prefix} `)) localStorage.removeItem(key);
    address.searchParams.delete("sent");
    history.replaceState(null, "", address);
  }
}

const draftName = (form) => form.dataset.draft ?? form.elements.choice?.value;
const draftFields = (form) => all(":is(textarea, select, input)[name]:not([type=hidden], [type=file], [data-no-draft])", form);
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");

on("input", "form", (form, { target }) => {
  const name = draftName(form);
  if (!name || !draftFields(form).includes(target)) return;
  // The text belongs with the repository that the form shows, even if the person did not choose that one.
  const fields = [target, ...all("[name=repository]", form)].map((field) => [field.name, field[propertyOf(field)]]);
  saved.set(name, { ...saved.get(name), ...Object.fromEntries(fields) });
});

onContent((within) => {
  for (const form of all("form", within).filter(draftName)) {
    const draft = saved.get(draftName(form)) ?? {};
    for (const field of draftFields(form).filter(({ name }) => name in draft)) {
      if (field.options && ![...field.options].some(({ value }) => value === draft[field.name])) continue;
      field[propertyOf(field)] = draft[field.name];
      if (draft[field.name]) field.closest("details")?.setAttribute("open", "");
    }
  }
});

// A second click would be refused as stale, and would hide the first click's success.
on("submit", "[data-once]", (form, { submitter }) => submitter && (submitter.disabled = true));
addEventListener("pageshow", () => all("[data-once] button").forEach((button) => (button.disabled = false)));
