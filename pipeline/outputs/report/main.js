// The page round the plots, and moving between groups.
let plots = [], chosen = report.first;

async function show(index) {
  const group = report.groups[index];
  byId("group").value = chosen = index;
  const values = await Promise.all(group.views.map(unpack));
  if (chosen !== index) return; // Another was chosen meanwhile.
  for (const id of ["views", "likelihood", "facts"]) byId(id).replaceChildren();
  plots = group.views.map((view, k) => new (view.size.length === 1 ? Curve : Heatmap)(byId("views"), view, values[k]));
  if (group.likelihood.length > 1) plots.push(new Likelihood(byId("likelihood"), group));
  for (const [name, text] of [...group.facts, ...report.facts]) {
    element("dt", name, byId("facts"));
    element("dd", text, byId("facts"));
  }
  [...byId("summary").tBodies].forEach((rows, k) => rows.classList.toggle("chosen", k === index && !!report.keys));
  plots.forEach((plot) => plot.home());
  document.body.dataset.group = index;
}

function list() {
  const wanted = byId("search").value.toLowerCase(), bodies = byId("summary").tBodies;
  report.groups.forEach(({ label }, k) => (bodies[k].hidden = !label.toLowerCase().includes(wanted)));
  const found = report.groups.flatMap(({ label }, k) => (bodies[k].hidden ? [] : new Option(label, k)));
  byId("group").replaceChildren(...found);
  if (found.length) show(bodies[chosen].hidden ? Number(found[0].value) : chosen);
}

function move(by) {
  const { options, selectedIndex, length } = byId("group");
  if (length) show(Number(options[(selectedIndex + by + length) % length].value));
}

document.title = byId("title").textContent = report.title;
byId("config").textContent = report.config;
byId("credit").textContent = `kde-pipeline ${report.version}${report.coast ? " · Coastlines: Natural Earth" : ""}`;
byId("keys").textContent = report.keys;
byId("chooser").hidden = !report.keys;
byId("warnings").hidden = !report.warnings.length;
for (const warning of report.warnings) element("li", warning, byId("warnings"));
const keyed = (key, cells) => (report.keys ? [key, ...cells] : cells);
const header = element("tr", "", element("thead", "", byId("summary")));
for (const name of keyed(report.keys, report.columns)) element("th", name, header);
report.groups.forEach(({ label, table }, k) => {
  const body = element("tbody", "", byId("summary"));
  body.onclick = () => show(k);
  for (const cells of table) {
    const row = element("tr", "", body);
    for (const cell of keyed(label, cells)) element("td", cell, row);
  }
});
byId("group").onchange = () => show(Number(byId("group").value));
byId("previous").onclick = () => move(-1);
byId("next").onclick = () => move(1);
byId("search").oninput = list;
onresize = () => plots.forEach((plot) => plot.home());
list();
