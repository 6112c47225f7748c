const PAGE = 100;
const byId = (id) => document.getElementById(id);
const lines = report.workloads.flatMap((workload) =>
  workload.containers.map((container) => ({
    ...container,
    workload,
    words: [workload.namespace, workload.name].join("/").concat(" ", workload.kind, " ", container.name).toLowerCase(),
  })));

const has = (line, kind) => line.risks.some((risk) => risk.kind === kind);
const net = (line, unit) => line.reclaimable[unit] - line.lacking[unit];
const SORTS = {
  name: (line) => `${line.workload.name} ${line.workload.namespace}`,
  pods: (line) => line.pods,
  cpu: (line) => net(line, "cores"),
  memory: (line) => net(line, "gib"),
  money: (line) => line.reclaimable.perMonth,
  risk: (line) => 10 * has(line, "OOM") + line.risks.length,
};
const VIEWS = {
  all: () => true,
  reclaimable: (line) => line.reclaimable.cores || line.reclaimable.gib,
  risk: (line) => line.risks.length,
  unadvised: (line) => line.cpu.target === null && line.memory.target === null,
};
const state = { sort: "money", descending: true, matching: [], shown: 0 };

function sizeCell(resource, line) {
  const { request, recommended, target, high } = line[resource];
  const advice = recommended === null
    ? target !== null && html("span", { class: "muted" }, " held")
    : html("strong", {}, ` → ${amount(resource, recommended)}${line.tentative ? "?" : ""}`);
  const text = html("div", {}, request ? amount(resource, request) : "none", advice,
    html("small", {}, high === null ? "usage unknown" : `uses ${amount(resource, high)}`));
  return html("td", {}, html("div", { class: "size" }, smallPlot(resource, line[resource]), text));
}

function detailRow(line) {
  const { autoscaler } = line.workload;
  const notes = [
    autoscaler ? `${autoscaler.kind} ${autoscaler.name}, in mode ${autoscaler.mode}` : "No autoscaler",
    ...(line.tentative ? ["The recommendation rests on little history"] : []),
    ...line.notes,
  ];
  return html("tr", { class: "detail" }, html("td", { colspan: 6 },
    html("div", { class: "plots" }, largePlot("cpu", line.cpu), largePlot("memory", line.memory)),
    html("ul", { class: "muted" }, ...notes.map((note) => html("li", {}, note)))));
}

function lineRow(line) {
  const { name, namespace, kind, containers } = line.workload;
  const toggle = html("button", { "aria-expanded": "false" }, containers.length > 1 ? `${name} / ${line.name}` : name);
  const saving = line.reclaimable.perMonth;
  const row = html("tr", { class: "line" },
    html("th", { scope: "row" }, toggle, html("small", {}, `${namespace} · ${kind}`)),
    html("td", { class: "number" }, String(line.pods)),
    sizeCell("cpu", line),
    sizeCell("memory", line),
    html("td", { class: "number" }, saving ? html("strong", { class: "good" }, money(saving)) : "–"),
    html("td", {}, ...line.risks.map((risk) =>
      html("div", {}, html("strong", { class: risk.kind }, risk.kind === "OOM" ? "OOM" : "Starvation"), ` · ${risk.reason}`))));
  row.addEventListener("click", () => {
    const open = toggle.getAttribute("aria-expanded") === "true";
    toggle.setAttribute("aria-expanded", !open);
    if (open) row.nextSibling.remove();
    else row.after(detailRow(line));
  });
  return row;
}

function showCards() {
  const sum = (read) => state.matching.reduce((total, line) => total + read(line), 0);
  const card = (title, figure, tone, detail) =>
    html("div", {}, html("dt", {}, title), html("dd", {}, html("strong", { class: tone }, figure), html("small", {}, detail)));
  const priced = (title, tone, cores, gib) => {
    const { perCoreHour, perGibHour, hoursPerMonth } = report.prices;
    const monthly = (cores * perCoreHour + gib * perGibHour) * hoursPerMonth;
    return card(`${title}, a month`, money(monthly), tone, `${digits(cores, 1)} cores · ${digits(gib, 1)} GiB`);
  };
  const part = (name) => [sum((line) => line[name].cores), sum((line) => line[name].gib)];
  const requested = (resource) => sum((line) => line[resource].request * line.pods);
  const [oom, starved] = ["OOM", "starvation"].map((kind) => sum((line) => has(line, kind)));
  byId("cards").replaceChildren(
    priced("Requested", "", requested("cpu") / 1000, requested("memory") / 2 ** 30),
    priced("Reclaimable", "good", ...part("reclaimable")),
    priced("Lacking", "", ...part("lacking")),
    card("Containers at risk", digits(state.matching.filter(VIEWS.risk).length, 0), oom + starved ? "OOM" : "",
      `${digits(oom, 0)} OOM · ${digits(starved, 0)} starvation`));
}

// Rows are made a page at a time, so that thousands of workloads stay quick.
function showMore() {
  const { matching, shown } = state;
  byId("rows").append(...matching.slice(shown, shown + PAGE).map(lineRow));
  state.shown = Math.min(shown + PAGE, matching.length);
  byId("more").hidden = state.shown === matching.length;
  byId("count").textContent = matching.length
    ? `${digits(state.shown, 0)} of ${digits(matching.length, 0)} containers`
    : "No container matches";
}

function refresh() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const namespace = byId("namespace").value;
  const [key, sign] = [SORTS[state.sort], state.descending ? -1 : 1];
  state.matching = lines
    .filter(VIEWS[byId("show").value])
    .filter((line) => (!namespace || line.workload.namespace === namespace) && words.every((word) => line.words.includes(word)))
    .sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
  for (const button of document.querySelectorAll("[data-sort]")) {
    const order = state.descending ? "descending" : "ascending";
    button.parentNode.ariaSort = button.dataset.sort === state.sort ? order : null;
  }
  state.shown = 0;
  byId("rows").replaceChildren();
  showCards();
  showMore();
}

const source = report.history ? "usage from Prometheus" : "recommendations from the cluster";
byId("subtitle").textContent = `${report.scope} · ${source} · ${report.time.slice(0, 16).replace("T", " ")} UTC`;
byId("legend").textContent = report.legend;
byId("caveats").append(...[...report.warnings.map((text) => `Warning: ${text}`), ...report.caveats].map((text) => html("li", {}, text)));
for (const name of [...new Set(report.workloads.map((workload) => workload.namespace))].sort()) {
  byId("namespace").append(html("option", { value: name }, name));
}
for (const button of document.querySelectorAll("[data-sort]")) {
  button.addEventListener("click", () => {
    const { sort } = button.dataset;
    state.descending = sort === state.sort ? !state.descending : sort !== "name";
    state.sort = sort;
    refresh();
  });
}
byId("filters").addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
refresh();
