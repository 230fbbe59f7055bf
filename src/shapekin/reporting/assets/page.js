// The summary and the settings, followed by the initialisation of the page.

function showSummary() {
  getElement("statistics").append(
    ...data.statistics.map(([value, name]) =>
      createElement("div", [createElement("dt", value), createElement("dd", name)]),
    ),
  );
  const hasProblems = !data.verdict.startsWith("No suspects");
  getElement("summary").classList.toggle("warning", hasProblems);
  const [headline] = data.verdict.split(/:| \(/, 1);
  getElement("verdict").append(createElement("b", headline), data.verdict.slice(headline.length));
  getElement("findings").append(data.findings.join("\n"));
  getElement("notes").append(data.notes.join("\n"));
  getElement("viewer-help").append(VIEWER_HELP);
}

function showSettings() {
  for (const [title, entries] of data.settings) {
    const table = createElement("table", createKeyValueRows(entries), { className: "key-value" });
    getElement("setting-tables").append(createElement("div", [createElement("h3", title), table]));
  }
}

function showNavigation() {
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  const links = sections.map((section) =>
    createElement("a", section.querySelector("h2").textContent, { href: `#${section.id}` }),
  );
  document.querySelector("nav").append(...links);
}

/** Say when a table has more columns than fit, since a phone shows no scroll bar. */
function showScrollHints() {
  for (const container of document.querySelectorAll(".scroll")) {
    const hint = createElement("p", "Scroll the table sideways for more columns.", {
      className: "caption screen-only",
      hidden: true,
    });
    const observer = new ResizeObserver(
      throttleToFrame(() => (hint.hidden = container.scrollWidth <= container.clientWidth + 1)),
    );
    container.after(hint);
    [container, container.firstElementChild].forEach((element) => observer.observe(element));
  }
}

// A fitted file is about its subjects, and its modes are those of another cohort.
if (data.isFitted) getElement("modes").before(getElement("subjects"));
showSummary();
showModes();
showSubjects();
showScores();
showGroups();
showMeasurements();
showLandmarks();
showCurves();
showSettings();
showNavigation();
showScrollHints();
selectSubject(0);
document.body.dataset.ready = "yes";
