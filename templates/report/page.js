"use strict";
const table = document.getElementById("layers");
const body = table.tBodies[0];
const headings = [...table.tHead.rows[0].cells];

headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const isFigure = heading.classList.contains("figure");
  const before = heading.getAttribute("aria-sort");
  const descends = before ? before === "ascending" : isFigure;
  const keyed = [...body.rows].map((row) => [row.cells[column].textContent, row]);
  const number = (text) => Number(text.replace(/[,%]/g, ""));
  keyed.sort(([a], [b]) => (isFigure ? number(a) - number(b) : a.localeCompare(b)) * (descends ? -1 : 1));
  body.replaceChildren(...keyed.map(([, row]) => row));
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
}));

document.getElementById("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of body.rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
});
