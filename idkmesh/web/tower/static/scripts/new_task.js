// The "New task" page: previews the route while the person types.

onReady(() => {
  const form = one("#draft");
  if (!form) return;
  let latest = 0;
  async function preview(delay) {
    const turn = ++latest;
    one("#preview").ariaBusy = "true";
    one("[name=dispatch]")?.setAttribute("disabled", "");
    await pause(delay);
    if (turn !== latest) return;
    const body = new URLSearchParams(new FormData(form));
    const options = body.get("text").trim() ? { method: "POST", body } : {};
    const page = await fetchPage(form.action, options).catch(() => null);
    if (turn !== latest) return;
    // While the service is down, the request fails or a proxy answers with a page of its own.
    if (page?.getElementById("preview")) update(page, "#preview");
    else preview(2000);
  }
  form.addEventListener("input", () => preview(400));
  form.addEventListener("submit", (event) => {
    if (event.submitter?.name === "dispatch") return;
    event.preventDefault();
    preview(0);
  });
  // drafts.js has put back what was typed before a reload.
  if (form.elements.text.value && !form.elements.text.defaultValue) preview(0);
});
