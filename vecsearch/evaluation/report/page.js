// Filters the wrong answers that page.py embeds. Words reach the page only as text nodes.
"use strict";

const PAGE = 100;
const SHOWN_ANSWERS = 4;
const element = (id) => document.getElementById(id);
const sets = JSON.parse(element("data").textContent);
const fold = (word) => word.normalize("NFC").toLowerCase();
let matches = [];

function fillChoices(id, names, everything) {
  const select = element(id);
  select.replaceChildren(...(everything ? [new Option(everything, "")] : []));
  names.forEach((name, place) => select.add(new Option(name, place)));
}

function chooseSet() {
  const set = sets[element("set").value];
  fillChoices("model", set.models.map((model) => model.name), "All");
  fillChoices("section", set.sectionNames, "All");
}

function filter() {
  const set = sets[element("set").value];
  const [chosenModel, section] = [element("model").value, element("section").value];
  const start = fold(element("word").value.trim());
  const fits = (word) => fold(word).startsWith(start);
  const inputFits = set.words.map(fits);
  const answerFits = set.answers.map((answers) => answers.some(fits));
  const onlyNear = element("near").checked;
  let nearMisses = 0;
  matches = [];
  for (const model of chosenModel === "" ? set.models : [set.models[chosenModel]]) {
    const foundFits = model.found.map(fits);
    model.questions.forEach((question, place) => {
      if (section !== "" && set.sections[question] !== Number(section)) return;
      if (onlyNear && !model.near[place]) return;
      const hasWord =
        foundFits[model.predicted[place]] ||
        answerFits[set.expected[question]] ||
        [0, 1, 2].some((input) => inputFits[set.inputs[3 * question + input]]);
      if (!hasWord) return;
      matches.push({ set, model, question, place });
      nearMisses += model.near[place];
    });
  }
  matches.sort((one, other) => one.question - other.question);
  const counts = [matches.length, nearMisses].map((count) => count.toLocaleString("en"));
  element("count").textContent =
    `Wrong answers: ${counts[0]}. Near misses, which are only another form of the expected word: ${counts[1]}.`;
  element("rows").replaceChildren();
  showMore();
}

function showMore() {
  const body = element("rows");
  for (const { set, model, question, place } of matches.slice(body.rows.length, body.rows.length + PAGE)) {
    const row = body.insertRow();
    const inputs = set.inputs.slice(3 * question, 3 * question + 3).map((word) => set.words[word]);
    const answers = set.answers[set.expected[question]];
    const expected = answers.slice(0, SHOWN_ANSWERS).join(" / ") + (answers.length > SHOWN_ANSWERS ? " / …" : "");
    const predicted = model.found[model.predicted[place]] ?? "(nothing)";
    for (const text of [model.name, set.sectionNames[set.sections[question]], ...inputs, expected, predicted]) {
      row.insertCell().textContent = text;
    }
    row.cells[5].title = answers.join(" / ");
    const flag = row.insertCell();
    if (model.near[place]) flag.appendChild(document.createElement("mark")).textContent = "near miss";
  }
  element("more").hidden = body.rows.length >= matches.length;
}

if (sets.length) {
  fillChoices("set", sets.map((set) => set.name));
  chooseSet();
  filter();
  element("set").addEventListener("input", chooseSet);
  for (const id of ["set", "model", "section", "word", "near"]) element(id).addEventListener("input", filter);
  element("more").addEventListener("click", showMore);
  for (const link of document.querySelectorAll("a[data-section]")) {
    link.addEventListener("click", () => {
      element("set").value = link.dataset.set;
      chooseSet();
      element("section").value = link.dataset.section;
      filter();
    });
  }
  element("wrong").hidden = false;
}
