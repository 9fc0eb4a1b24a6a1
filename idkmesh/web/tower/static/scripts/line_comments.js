// Comments on lines. They are drafts in this browser, with the fields of the API's comments, until "Revise" sends them.

const reviseForm = () => one("[name=choice][value=revise]")?.form;
// They are read from storage each time, because another tab may have changed them.
const comments = () => saved.get("revise comments") ?? {};

function saveComment(id, changes) {
  const kept = comments();
  if (changes) kept[id] = { ...kept[id], ...changes };
  else delete kept[id];
  saved.set("revise comments", kept);
}

const numberCell = (file, side, line) => one(`.piece span:nth-child(${side === "old" ? 1 : 2})[data-n="${line}"]`, file);

// The element of the comment's file, if the diff on the page numbers its lines as the comment's diff did.
function fileOf({ path, side, run, since }) {
  const shown = one("#diff")?.dataset;
  const fits = shown && Number(shown.run) === run && (side === "new" || Number(shown.since) === (since ?? 0));
  return fits ? one(`.file[data-path="${CSS.escape(path)}"]`) : null;
}

// Puts each comment's box under its last line or, while that line is not on the page, at the top of its file.
function showComments() {
  const kept = comments();
  for (const box of all(".comment")) if (!kept[box.id]) box.remove();
  for (const row of all(".commented")) row.classList.remove("commented");
  for (const [id, comment] of Object.entries(kept)) {
    const file = fileOf(comment);
    if (!file) continue;
    const box = document.getElementById(id) ?? one("#comment-box").content.firstElementChild.cloneNode(true);
    box.id = id;
    one("span", box).textContent = comment.side === "old" ? "Old lines" : "Lines";
    for (const cell of all(`.piece span:nth-child(${comment.side === "old" ? 1 : 2})`, file)) {
      const line = Number(cell.dataset.n);
      if (line >= comment.start_line && line <= comment.line) cell.parentElement.classList.add("commented");
    }
    if (box.contains(document.activeElement)) continue;
    for (const field of all("[data-field]", box)) field.value = comment[field.dataset.field];
    const row = numberCell(file, comment.side, comment.line)?.parentElement ?? file.firstElementChild;
    if (!box.isConnected || (box.dataset.under ?? "") !== `${comment.line} ${row.tagName}`) row.after(box);
    box.dataset.under = `${comment.line} ${row.tagName}`;
  }
  listComments();
}

// Shows the comments in the "Revise" form, which sends them.
function listComments() {
  const [form, written] = [reviseForm(), Object.entries(comments()).filter(([, { body }]) => body.trim())];
  const count = `${written.length} comment${written.length === 1 ? "" : "s"}`;
  root.classList.toggle("can-comment", Boolean(form));
  const revises = Boolean(form && written.length);
  for (const link of all(".to-decision")) link.hash = revises && one("#choice-revise") ? "choice-revise" : "decision";
  for (const link of all(".diff-bar .to-decision")) link.textContent = revises ? `Revise (${written.length})` : "Decide";
  one("#decision")?.classList.toggle("revises", revises);
  if (!one("#unsent")) return;
  one("#unsent").hidden = !written.length;
  one("#unsent b").textContent = `${count} not sent yet.`;
  one("#unsent ul").replaceChildren(...written.map(listItem));
  if (!form) return;
  if (!form.elements.comments) form.insertAdjacentHTML("beforeend", '<input type="hidden" name="comments">');
  form.elements.comments.value = JSON.stringify(written.map(([, comment]) => comment));
  form.elements.text.required = !written.length;
  one("button", form).textContent = written.length ? `Revise with ${count}` : "Revise";
  one("button", form).classList.toggle("sends", revises);
  if (written.length) form.closest("details")?.setAttribute("open", "");
}

function listItem([id, comment]) {
  const { path, start_line, line, run, since, body } = comment;
  const item = one("#unsent template").content.firstElementChild.cloneNode(true);
  const place = `${path}:${start_line === line ? line : `${start_line}-${line}`}`;
  const isShown = fileOf(comment);
  one("a", item).textContent = isShown ? place : `${place}, in run ${run}`;
  one("a", item).href = `${isShown ? "" : `?since=${since ?? 0}&run=${run}`}#${id}`;
  one("p", item).textContent = body;
  item.dataset.for = id;
  return item;
}

let newestComment = null;

// Starts a comment on the row. With `extend`, it widens the range of the last comment that was started.
function startComment(row, extend) {
  const [before, after] = [...row.children].map((cell) => Number(cell.dataset?.n));
  if (!reviseForm() || !(before || after)) return;
  const [{ run, since }, { path }] = [one("#diff").dataset, row.closest(".file").dataset];
  const last = comments()[newestComment];
  const lineInLast = last && fileOf(last)?.contains(row) && (last.side === "old" ? before : after);
  document.activeElement.blur();
  if (extend && lineInLast) {
    saveComment(newestComment, { start_line: Math.min(last.start_line, lineInLast), line: Math.max(last.line, lineInLast) });
  } else {
    for (const [id, { body }] of Object.entries(comments())) if (!body.trim()) saveComment(id, null);
    const [line, side] = after ? [after, "new"] : [before, "old"];
    newestComment = `comment-${Date.now()}`;
    saveComment(newestComment, { path, start_line: line, line, side, run: Number(run), since: Number(since) || null, body: "" });
  }
  showComments();
  one(`#${newestComment} textarea`).focus();
}

on("click", "#diff .piece span[data-n]", (cell, { shiftKey }) => startComment(cell.parentElement, shiftKey));
onKey("c", () => {
  const rows = all(".added, .deleted", activeFile() ?? document.head);
  const row = rows.find((each) => each.getBoundingClientRect().top > 2 * barHeight()) ?? rows.at(-1);
  if (row) startComment(row);
});

on("input", ".comment", (box) => {
  const [first, last, body] = all("[data-field]", box).map(({ value }) => value);
  const lines = [first || last, last || first].map((text) => Math.max(Math.trunc(text), 1));
  saveComment(box.id, { start_line: Math.min(...lines), line: Math.max(...lines), body });
  showComments();
});

function finishComment(element, deletes) {
  const id = element.closest(".comment")?.id ?? element.closest("li").dataset.for;
  if (deletes || !comments()[id]?.body.trim()) saveComment(id, null);
  element.closest(".file")?.firstElementChild.focus({ preventScroll: true });
  showComments();
}

on("click", "[data-comment]", (button) => finishComment(button, button.dataset.comment === "delete"));
on("keydown", ".comment", (box, { key, ctrlKey, metaKey }) => {
  if (key === "Escape" || (key === "Enter" && (ctrlKey || metaKey))) finishComment(box);
});
onContent(showComments);
addEventListener("storage", showComments);
