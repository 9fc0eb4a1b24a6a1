// The diff.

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

onReady(watchPieces);
document.addEventListener("updated", watchPieces);
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-load-all]")) return;
  target.hidden = true;
  for (const piece of all(".later")) await loadPiece(piece);
});
