"use strict";
const queryAll = (selector) => [...document.querySelectorAll(selector)];
const [form, search, group, shown] = ["filters", "search", "group", "shown"].map((id) => document.getElementById(id));
const dialog = document.querySelector("dialog");
const cells = new Map(queryAll(".cell[data-host]").map((cell) => [cell.dataset.host, cell]));
const topics = new Map(queryAll("[data-topic]").map((topic) => [topic.dataset.topic, topic]));
const textByTag = new Map([...topics].map(([tag, topic]) => [tag, getSearchText(topic)]));
const hosts = new Map(queryAll("tr[data-host]").map((row) => [row.dataset.host, parseRow(row)]));
let selectedTag = "";

// Omits the filter button, whose label can be the name of another host.
function getSearchText(topic) {
  return [...topic.querySelectorAll("h3, p, dl, b, .layer")].map((part) => part.textContent).join(" ");
}

function parseRow(row) {
  const tags = new Set(JSON.parse(row.dataset.tags));
  const text = [row.textContent, ...[...tags].map((tag) => textByTag.get(tag) ?? "")].join(" ").toLowerCase();
  return { row, tags, text };
}

function applyFilters() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const requiredTags = [selectedTag, group.value].filter(Boolean);
  const visibleTags = new Set();
  let count = 0;
  for (const [name, { row, tags, text }] of hosts) {
    const matches = requiredTags.every((tag) => tags.has(tag)) && terms.every((term) => text.includes(term));
    row.hidden = !matches;
    cells.get(name).classList.toggle("faded", !matches);
    if (matches) {
      count += 1;
      tags.forEach((tag) => visibleTags.add(tag));
    }
  }
  topics.forEach((topic, tag) => (topic.hidden = !visibleTags.has(tag)));
  for (const button of queryAll("[data-choose]")) {
    button.setAttribute("aria-pressed", button.dataset.choose === selectedTag);
  }
  shown.value = `${count.toLocaleString("en")} of ${hosts.size.toLocaleString("en")} hosts`;
  document.getElementById("clear").disabled = !(terms.length || requiredTags.length);
}

function openDetails(name) {
  const details = document.getElementById(`details-${hosts.get(name).row.dataset.details}`);
  document.getElementById("subject").textContent = name;
  document.getElementById("details").replaceChildren(details.content.cloneNode(true));
  dialog.showModal();
}

document.addEventListener("click", ({ target }) => {
  const choice = target.closest("[data-choose]")?.dataset.choose;
  const host = target.closest("[data-host]")?.dataset.host;
  if (choice) {
    selectedTag = choice === selectedTag ? "" : choice;
    applyFilters();
  } else if (host && !String(getSelection())) {
    openDetails(host);
  } else if (target === dialog) {
    dialog.close();
  }
});
form.addEventListener("input", applyFilters);
form.addEventListener("change", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => {
  selectedTag = search.value = group.value = "";
  applyFilters();
});
applyFilters();
