// Shows two runs of a task side by side. What an agent wrote only ever becomes a text node.

const viewer = document.getElementById("viewer");
const sides = document.getElementById("sides");

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return JSON.parse(await new Response(stream).text());
}

function command(words) {
  return make("code", "", `judge show events ${words}`);
}

function cutNotice(what, words) {
  return make("aside", "", `${what} is cut to fit this page. For all of it: `, command(words));
}

function diff(text) {
  const lines = document.createDocumentFragment();
  for (const line of text.split("\n")) {
    const isHeader = /^(diff |@@|\+\+\+ |--- )/.test(line);
    const tag = isHeader ? "b" : { "+": "ins", "-": "del" }[line[0]];
    lines.append(tag ? make(tag, "", line) : line, "\n");
  }
  return lines;
}

function work({ work, attempt }) {
  if (!work) return [];
  const text = work.text.trimEnd();
  return [
    make("h3", "", work.title),
    text ? make("pre", "work", work.is_patch ? diff(text) : text) : make("p", "", "No change."),
    work.is_cut ? cutNotice("This", `${attempt} --patch`) : "",
  ];
}

function part({ kind, label, text }) {
  if (!text) return make("p", `part ${kind}`, label);
  const shown = make("details", `part ${kind}`, make("summary", "", label), make("pre", "", text));
  shown.open = kind !== "system";
  return shown;
}

function describe(run) {
  const result = run.passed === null ? "lost" : run.passed ? "pass" : "fail";
  return [
    make("p", "verdict", make("b", result, run.verdict), " ", run.reason),
    make("p", "hint", run.facts),
    ...work(run),
    make("h3", "", "Transcript"),
    run.is_cut ? cutNotice("The transcript", run.attempt) : "",
    ...run.transcript.map(part),
  ];
}

function side(runs, first) {
  const [cell, repeat] = [make("select", "cell"), make("select", "repeat")];
  const body = make("div", "run");
  const show = (run) => {
    const own = runs.filter((other) => other.cell === run.cell);
    const option = (each) => new Option(`${each.repeat}: ${each.verdict}`, each.repeat);
    repeat.replaceChildren(...own.map(option));
    cell.value = run.cell;
    repeat.value = run.repeat;
    body.replaceChildren(...describe(run));
    body.scrollTop = 0;
  };
  cell.append(...[...new Set(runs.map((run) => run.cell))].map((name) => new Option(name, name)));
  cell.onchange = repeat.onchange = () => show(find(runs, cell.value, Number(repeat.value)));
  show(first);
  const choosers = [make("label", "", "cell ", cell), make("label", "", "repeat ", repeat)];
  return make("section", "side", make("div", "choosers", ...choosers), body);
}

function find(runs, cell, repeat) {
  const own = runs.filter((run) => run.cell === cell);
  return own.find((run) => run.repeat === repeat) ?? own[0];
}

// The run that was clicked, or else a repeat in which the pair's results differ.
function firstRuns({ pair, runs }, attempt) {
  const partner = (run) => {
    const names = [...(pair ?? []), ...runs.map((other) => other.cell)];
    const others = names.filter((name) => name !== run.cell);
    return others.map((name) => find(runs, name, run.repeat)).find(Boolean) ?? runs.at(-1);
  };
  const own = runs.filter((run) => run.cell === pair?.[0]);
  const left =
    runs.find((run) => run.attempt === attempt) ??
    own.find((run) => run.passed !== partner(run).passed) ??
    own[0] ??
    runs[0];
  return [left, partner(left)];
}

function commandsFor(row, why) {
  const names = row.closest("table").rows[0].cells;
  const items = [...row.querySelectorAll("[data-attempt]")].map((mark) => {
    const cell = names[mark.parentElement.cellIndex].textContent;
    return make("li", "", `${cell}, ${mark.title}: `, command(mark.dataset.attempt));
  });
  return make("div", "run absent", make("aside", "", why), make("ul", "", ...items));
}

async function open(row, attempt) {
  const button = row.querySelector("button");
  const data = document.getElementById(`task-${button.dataset.task}`);
  try {
    if (!data) throw new Error("this page has no room for them");
    const task = await unpack(data.textContent);
    sides.replaceChildren(...firstRuns(task, attempt).map((run) => side(task.runs, run)));
  } catch (error) {
    sides.replaceChildren(commandsFor(row, `These runs cannot be shown: ${error.message}.`));
  }
  document.getElementById("task").textContent = button.textContent;
  // Closing gives the focus back to whatever had it.
  button.focus({ preventScroll: true });
  viewer.showModal();
}

document.addEventListener("click", ({ target }) => {
  const row = target.closest(".grid tr:has(button)");
  if (row) open(row, Number(target.dataset.attempt));
  if (target === viewer || target.id === "close") viewer.close();
});

// For browsers whose style sheets cannot unfold a <details>.
window.addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("main details:not([open])");
  folded.forEach((fold) => (fold.open = true));
  const restore = () => folded.forEach((fold) => (fold.open = false));
  window.addEventListener("afterprint", restore, { once: true });
});
