"use strict";

const headings = [...document.querySelectorAll("#pairs th")];
const rows = [...document.querySelectorAll("#pairs tbody tr")];

// Every cell sorts by its numeric key. Cells without one stay last, in either direction.
function sortBy(column) {
  const sign = headings[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = rows.map((row) => ({ row, key: Number(row.cells[column].dataset.key) }));
  keyed.sort((a, b) => isNaN(a.key) - isNaN(b.key) || sign * ((a.key > b.key) - (a.key < b.key)));
  const sorted = document.createDocumentFragment();
  for (const { row } of keyed) sorted.append(row);
  document.querySelector("#pairs tbody").append(sorted);
}

headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));

document.querySelector("input")?.addEventListener("input", (event) => {
  const wanted = event.target.value.normalize().toLowerCase();
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
});

// Enlarged, a pair's pictures take turns in one place, which is how the eye finds a difference.
const dialog = document.querySelector("dialog");
let enlarged;

function enlarge(figure) {
  enlarged = figure;
  const caption = figure.querySelector("figcaption").cloneNode(true);
  caption.append(" · click, ← or → for the next; Esc to close");
  dialog.replaceChildren(figure.querySelector("img").cloneNode(), caption);
  if (!dialog.open) dialog.showModal();
}

function step(by) {
  const figures = [...enlarged.parentElement.children];
  enlarge(figures.at((figures.indexOf(enlarged) + by) % figures.length));
}

for (const figure of document.querySelectorAll("figure")) {
  figure.querySelector("button").addEventListener("click", () => enlarge(figure));
}
dialog.addEventListener("click", (event) => (event.target.matches("img") ? step(1) : dialog.close()));
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (dialog.open && by) step(by);
});
