// Filters the wrong answers that chart.py embeds. Words reach the page only as text nodes.
"use strict";

const PAGE = 100;
const SHOWN_ANSWERS = 4;
const NO_FILTERS = { model: "", section: "0", word: "", near: false };
const element = (id) => document.getElementById(id);
const { models, sets } = JSON.parse(element("data").textContent);
const fold = (word) => word.normalize("NFC").toLowerCase();
const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

// The controls and the rows are both drawn from these, by `show` alone.
let filters = { set: "0", ...NO_FILTERS };
let matches = [];

function make(name, children, properties = {}) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

// Fills a menu with [value, name] pairs. If it lacks the filter's value, the first takes over.
function offer(id, choices) {
  const menu = element(id);
  const options = choices.map(([value, name]) => new Option(name, value));
  const isSame = (option, place) => option.isEqualNode(menu.options[place]);
  if (options.length !== menu.length || !options.every(isSame)) menu.replaceChildren(...options);
  menu.selectedIndex = Math.max(0, options.findIndex((option) => option.value === filters[id]));
  filters[id] = menu.value;
}

function show(changes) {
  filters = { ...filters, ...changes };
  offer("set", sets.map((set, place) => [place, set.name]));
  const set = sets[filters.set];
  const numbered = ({ number }) => [number, models.length > 1 ? `${number + 1}. ${models[number]}` : models[0]];
  offer("model", [["", "All"], ...set.models.map(numbered)]);
  offer("section", set.parts.map((part, place) => [place, part.name]));
  if (element("word").value !== filters.word) element("word").value = filters.word;
  element("near").checked = filters.near;

  matches = find(set);
  element("count").textContent = describe(set);
  element("answers").hidden = !matches.length;
  element("rows").replaceChildren();
  showMore();
  remember();
}

function remember() {
  history.replaceState(filters, "");
}

function isSought(word) {
  const start = fold(filters.word.trim());
  return start !== "" && fold(word).startsWith(start);
}

function find(set) {
  const sections = new Set(set.parts[filters.section].sections);
  const anyWord = filters.word.trim() === "";
  const inputFits = set.words.map(isSought);
  const answerFits = set.answers.map((answers) => answers.some(isSought));
  const found = [];
  for (const model of set.models) {
    if (filters.model !== "" && model.number !== Number(filters.model)) continue;
    const foundFits = model.found.map(isSought);
    model.questions.forEach((question, place) => {
      if (!sections.has(set.sections[question]) || (filters.near && !model.near[place])) return;
      const fits =
        anyWord ||
        foundFits[model.predicted[place]] ||
        answerFits[set.expected[question]] ||
        [0, 1, 2].some((input) => inputFits[set.inputs[3 * question + input]]);
      if (fits) found.push({ set, model, question, place });
    });
  }
  return found.sort((one, other) => one.question - other.question);
}

// Names every filter in force, which explains an empty list and stands for the controls in print.
function describe(set) {
  const word = filters.word.trim();
  const scope = [
    filters.model !== "" && `by ${models[filters.model]}`,
    `in ${set.name}` + (filters.section === NO_FILTERS.section ? "" : `, ${set.parts[filters.section].name}`),
    word && `with a word that starts with “${word}”`,
  ].filter(Boolean).join(" ");
  const nearMisses = matches.filter(({ model, place }) => model.near[place]).length;
  if (!matches.length) return `No ${filters.near ? "near misses" : "wrong answers"} ${scope}.`;
  const near = counted(nearMisses, "near miss", "near misses");
  if (filters.near) return `${near} ${scope}.`;
  return `${counted(matches.length, "wrong answer", "wrong answers")} ${scope}, including ${near}.`;
}

function wordNode(word) {
  return make("bdi", [isSought(word) ? make("mark", [word]) : word]);
}

function wordList(words) {
  return words.flatMap((word) => [" / ", wordNode(word)]).slice(1);
}

// A long list is cut, but the answers that the word filter or a near miss refers to come first.
function expectedNodes(answers, near) {
  if (answers.length <= SHOWN_ANSWERS) return wordList(answers);
  const wanted = [answers.find(isSought), near, ...answers.filter(isSought), ...answers];
  const shown = [...new Set(wanted.filter((word) => word !== undefined))].slice(0, SHOWN_ANSWERS);
  const more = make("button", [`+${answers.length - shown.length} more`], { type: "button" });
  more.addEventListener("click", () => {
    const cell = more.parentElement;
    cell.replaceChildren(...wordList(answers));
    focusOn(cell);
  });
  return [...wordList(shown), " ", more];
}

function focusOn(target) {
  target.tabIndex = -1;
  target.focus();
}

function rowOf({ set, model, question, place }) {
  const [a, b, c] = set.inputs.slice(3 * question, 3 * question + 3).map((word) => wordNode(set.words[word]));
  const answers = set.answers[set.expected[question]];
  const near = answers[model.near[place] - 1];
  const predicted = model.found[model.predicted[place]];
  const flag = near === undefined ? [] : [" ", make("span", ["near miss"], { className: "near" })];
  const row = make("tr", [
    [a, " → ", b, ", ", c, " → ?"],
    expectedNodes(answers, near),
    [predicted === undefined ? "(nothing)" : wordNode(predicted), ...flag],
    [models[model.number]],
    [set.sectionNames[set.sections[question]]],
  ].map((children) => make("td", children)));
  row.cells[1].dataset.label = "Expected";
  row.cells[2].dataset.label = "Predicted";
  return row;
}

// Returns the first new row.
function showMore() {
  const body = element("rows");
  const rows = matches.slice(body.rows.length, body.rows.length + PAGE).map(rowOf);
  body.append(...rows);
  element("rest").hidden = body.rows.length >= matches.length;
  element("shown").textContent = `These are the first ${body.rows.length.toLocaleString("en")}.`;
  return rows[0];
}

if (sets.length) {
  const on = (id, event, action) => element(id).addEventListener(event, ({ target }) => action(target));
  on("set", "change", ({ value }) => show({ set: value, section: NO_FILTERS.section }));
  for (const id of ["model", "section"]) on(id, "change", ({ value }) => show({ [id]: value }));
  on("word", "input", ({ value }) => show({ word: value }));
  on("near", "change", ({ checked }) => show({ near: checked }));
  on("clear", "click", () => show(NO_FILTERS));
  on("more", "click", () => focusOn(showMore()));
  // A bar names its model. A section's name does not, and so keeps the chosen one.
  for (const link of document.querySelectorAll("a[data-section]")) {
    link.addEventListener("click", () => show({ ...NO_FILTERS, model: filters.model, ...link.dataset }));
  }
  addEventListener("popstate", remember); // A link within the page makes an entry that has no filters yet.
  show(history.state);
  element("wrong").hidden = false;
}
