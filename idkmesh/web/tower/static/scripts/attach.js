// Attaches files to a new task: chosen, pasted or dropped. Each is uploaded at once, and the form keeps its receipt.
onReady(() => {
  const list = document.querySelector("#attached");
  if (!list) return;
  const form = list.closest("form");
  const problem = form.querySelector("#attach-problem");
  if (!list.children.length) list.innerHTML = saved.get("task attached") ?? "";
  function changed() {
    saved.set("task attached", list.innerHTML);
    form.dispatchEvent(new Event("input"));
  }

  // A browser calls every pasted screenshot "image.png".
  function unusedName(name) {
    const taken = [...list.querySelectorAll("code")].map((each) => each.textContent.toLowerCase());
    let free = name;
    for (let n = 2; taken.includes(free.toLowerCase()); n++) free = name.replace(/(\.[^.]*)?$/, `-${n}$1`);
    return free;
  }

  async function attach(files) {
    problem.hidden = true;
    for (const file of [...files]) {
      const address = `${list.dataset.upload}?${new URLSearchParams({ name: unusedName(file.name) })}`;
      const reply = await fetch(address, { method: "POST", body: file }).catch(() => null);
      if (reply?.status === 201) list.insertAdjacentHTML("beforeend", await reply.text());
      else {
        problem.textContent = reply?.status === 422 ? await reply.text() : `${file.name} was not attached. ${list.dataset.limits}`;
        problem.hidden = false;
      }
    }
    changed();
  }

  form.querySelector("#attach").addEventListener("change", async ({ target }) => {
    await attach(target.files);
    target.value = "";
  });
  for (const [type, data] of [["paste", "clipboardData"], ["drop", "dataTransfer"]])
    addEventListener(type, (event) => {
      // Text that is copied from a document comes with a picture of itself, and the text is what is meant.
      if (!event[data].files.length || (type === "paste" && event[data].types.includes("text/rtf"))) return;
      event.preventDefault();
      attach(event[data].files);
    });
  addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  list.addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    target.closest("li").remove();
    changed();
  });
});
