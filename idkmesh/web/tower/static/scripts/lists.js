// Lists and their filters. The address holds a filter's state, so the form must always show what the address says.

for (const [key, step] of [["j", 1], ["k", -1]]) {
  onKey(key, () => {
    const rows = all(".row");
    rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
  });
}

const FILTERS = "form:not([method=post])";
on("change", `${FILTERS} select`, ({ form }) => {
  for (const link of all("a[data-filtered]")) link.search = new URLSearchParams(new FormData(form));
  form.requestSubmit();
});
// On Back, a browser puts in what was last typed or chosen, which belongs to the page that was left.
addEventListener("pageshow", () => setTimeout(() => all(FILTERS).forEach((form) => form.reset())));
