// The Connections page: checks health after the page has loaded, because a probe can take a minute.

onReady(() => {
  const form = one("#probe");
  if (!form) return;
  async function check(event) {
    event?.preventDefault();
    const button = one("button", form);
    button.disabled = true;
    await fetchPage(form.action, { method: "POST" }).then(update, () => {});
    button.disabled = false;
  }
  form.addEventListener("submit", check);
  check();
});
