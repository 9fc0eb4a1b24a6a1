// Moving between the files of a diff, folding them, and marking them as viewed.

const barHeight = () => one(".diff-bar").offsetHeight;
const isPast = (file) => file.getBoundingClientRect().bottom <= barHeight() + 4;

// The file at the top of the window.
const currentFile = () => all("#diff .file").find((file) => !isPast(file));

// The file that keys act on: the one with the focus if that is in the window, and otherwise the one at the top.
function activeFile() {
  const focused = document.activeElement.closest("#diff .file");
  return focused && !isPast(focused) && focused.getBoundingClientRect().top < innerHeight ? focused : currentFile();
}

function goTo(file) {
  file?.scrollIntoView();
  file?.firstElementChild.focus({ preventScroll: true });
}

for (const [key, step] of [["j", 1], ["k", -1]]) {
  onKey(key, () => {
    const [files, file] = [all("#diff .file"), activeFile()];
    const isAhead = file && !file.contains(document.activeElement) && file.getBoundingClientRect().top > barHeight() + 20;
    goTo(isAhead && step > 0 ? file : files[(file ? files.indexOf(file) : files.length) + step]);
  });
}

// Makes room for the list below its button. A touch screen's keyboard would cover the list, so it is not called up.
on("click", "#file-list summary", (button) => {
  if (button.parentElement.open) return;
  if (button.getBoundingClientRect().top > innerHeight / 4) one(".diff-bar").scrollIntoView();
  if (matchMedia("(pointer: fine)").matches) setTimeout(() => one("#file-list input").select());
});

on("click", ".file-list a", (link, event) => {
  event.preventDefault();
  history.replaceState(null, "", link.hash);
  closeMenus();
  one(link.hash).open = true;
  goTo(one(link.hash));
});

on("input", "#file-list input", ({ value }) => {
  const words = value.toLowerCase().split(" ");
  for (const link of all(".file-list a")) {
    link.parentElement.hidden = !words.every((word) => link.textContent.toLowerCase().includes(word));
  }
});

// The header stays at the top of the window while its file scrolls. Folding the file from there would leave the
// window far down the page, past files that were not read.
on("click", ".file > summary", ({ parentElement: file }) => {
  if (file.getBoundingClientRect().top < barHeight()) file.scrollIntoView();
});

// A mark is stored with the version of the file's content, so it ends when the file changes.
const viewedKey = (file) => `${file.dataset.version} ${file.dataset.path}`;

function showViewed() {
  const [boxes, items] = [all("[data-viewed]"), all(".file-list li")];
  boxes.forEach((box, index) => items[index]?.classList.toggle("viewed", box.checked));
  const count = boxes.filter((box) => box.checked).length;
  one("#progress").textContent = `${count.toLocaleString("en")} of ${boxes.length.toLocaleString("en")} viewed`;
}

on("change", "[data-viewed]", (box) => {
  const [file, viewed] = [box.closest(".file"), new Set(saved.get("viewed"))];
  viewed[box.checked ? "add" : "delete"](viewedKey(file));
  saved.set("viewed", [...viewed]);
  file.open = !box.checked;
  showViewed();
});
onKey("v", () => activeFile()?.querySelector("[data-viewed]").click());

onContent((within) => {
  const viewed = new Set(saved.get("viewed"));
  for (const file of all("#diff .file", within).filter((file) => viewed.has(viewedKey(file)))) {
    one("[data-viewed]", file).checked = true;
    file.open = false;
  }
  if (one("#progress", within)) showViewed();
});
