// Fetches the lines of a diff: further pieces as the person scrolls, and unchanged lines on request.

const pieceObserver = new IntersectionObserver(
  (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && loadSoon(target)),
  { rootMargin: "2500px 0px" },
);

const offerLoadAll = () => one("[data-load-all]")?.toggleAttribute("hidden", !one(".later"));

onContent((within) => {
  for (const place of all(".later", within)) {
    place.style.setProperty("--rows", place.dataset.rows);
    pieceObserver.observe(place);
  }
  offerLoadAll();
});

// One request brings several small pieces, so requests wait for each other.
let loading = Promise.resolve();
function loadSoon(place) {
  loading = loading.then(() => loadPieces(place)).catch(() => setTimeout(loadSoon, 3000, place));
}

async function loadPieces(first) {
  if (!first.isConnected) return;
  const pieces = all(".piece", await fetchPage(one("a", first).href));
  if (!first.isConnected) return;
  const places = pieces.map(({ id }) => one(`#${id}.later`));
  // A piece is seldom as high as its placeholder, as long lines wrap. The file that is being read must not move.
  const reading = currentFile();
  const top = reading?.getBoundingClientRect().top;
  const isAbove = reading && first.compareDocumentPosition(reading) & Node.DOCUMENT_POSITION_FOLLOWING;
  const isFar = places.map((place) => Math.abs(place?.getBoundingClientRect().top) > 12000);
  places.forEach((place, index) => {
    if (!place) return;
    pieceObserver.unobserve(place);
    pieces[index].style.setProperty("--rows", place.dataset.rows);
    pieces[index].classList.toggle("far", isFar[index]);
    place.replaceWith(pieces[index]);
  });
  if (isAbove && top < innerHeight) scrollBy(0, reading.getBoundingClientRect().top - top);
  offerLoadAll();
  showComments();
}

on("click", "[data-load-all]", () => all(".later").forEach(loadSoon));

on("click", "[data-expand]", async (link, event) => {
  event.preventDefault();
  const gap = link.parentElement;
  const lines = await fetchPage(link.href).then((page) => one(".piece", page), () => null);
  if (!lines || !gap.isConnected) return;
  const [rows, file] = [[...lines.children], gap.closest(".file")];
  gap.replaceWith(...rows);
  (rows.map((row) => one("a", row)).find(Boolean) ?? one("summary", file)).focus({ preventScroll: true });
  showComments();
});
