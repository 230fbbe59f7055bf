// The table of subjects, with its search, sorting and pages.

const ROWS_PER_PAGE = 100;

const formatFixed = (digitCount) => (value) =>
  Number.isNaN(value) ? "" : value.toFixed(digitCount);

/** By key: the heading, the definition and the format of a column. */
const METRICS = {
  severity: [
    "Severity",
    "The largest ratio of a metric to its threshold. Above 1, the subject is a suspect.",
    formatFixed(2),
  ],
  percentile: [
    "Percentile",
    "The percentage of the model's population that is less atypical than the subject.",
    formatFixed(1),
  ],
  observed: [
    "Observed %",
    "The percentage of points that lie on the input. The model predicts the others.",
    formatFixed(0),
  ],
  gap: [
    "Gap",
    "Distance from the surface to the nearest point (99th percentile), in spacings. Ideal: 0.55.",
    formatFixed(2),
  ],
  folded: ["Folded %", "Inverted triangles between neighbouring points.", formatFixed(1)],
  distance: [
    "Distance",
    `RMS distance of the points from their reconstruction by the model, in ${LENGTH_UNIT}.`,
    formatNumber,
  ],
  to_rebuilt: [
    "To mesh",
    `Mean distance from the input to the mean surface warped to its points, in ${LENGTH_UNIT}.`,
    formatNumber,
  ],
  from_rebuilt: ["From mesh", "The same, from that surface to the input.", formatNumber],
};

const createIdLabel = (rank) =>
  createElement("b", data.ids[rank], { className: data.reasons[rank] ? "suspect" : "" });

class SubjectList {
  #keys = Object.keys(METRICS).filter((key) => key in data.metrics);
  #search = getElement("search");
  #container = getElement("subject-list");
  #sort = { key: "severity", isDescending: true };
  /** The subjects that match the search, in the table's order. */
  #ranks = ALL_RANKS;
  #pageStart = 0;

  constructor() {
    this.#createHeadings();
    const definitions = this.#keys.map((key) => METRICS[key].slice(0, 2));
    getElement("metric-definitions").append(...createKeyValueRows(definitions));
    getElement("previous").onclick = () => this.#stepSelection(-1);
    getElement("next").onclick = () => this.#stepSelection(1);
    getElement("previous-page").onclick = () => this.#showPage(this.#pageStart - ROWS_PER_PAGE);
    getElement("next-page").onclick = () => this.#showPage(this.#pageStart + ROWS_PER_PAGE);
    this.#search.oninput = () => this.#filterRows();
    this.#search.onkeydown = this.#container.onkeydown = (event) => this.#handleKey(event);
    selection.addEventListener("change", () => this.#revealSelection());
  }

  #createHeadings() {
    const headings = ["id", ...this.#keys].map((key) => {
      const [label, title] = METRICS[key] ?? ["Subject", "The subject's id."];
      const sortRows = () => {
        const isDescending = key === this.#sort.key ? !this.#sort.isDescending : key !== "id";
        this.#sort = { key, isDescending };
        headings.forEach((other) => (other.ariaSort = null));
        heading.ariaSort = isDescending ? "descending" : "ascending";
        this.#filterRows();
      };
      const heading = createElement("th", createButton(label, sortRows, { title }), {
        scope: "col",
        ariaSort: key === this.#sort.key ? "descending" : null,
      });
      return heading;
    });
    this.#container.querySelector("thead").append(createElement("tr", headings));
  }

  #handleKey(event) {
    const isSearch = event.target === this.#search,
      steps = { ArrowDown: 1, ArrowUp: -1, PageDown: ROWS_PER_PAGE, PageUp: -ROWS_PER_PAGE };
    const step = { ...steps, ...(!isSearch && { Home: -Infinity, End: Infinity }) }[event.key];
    if (step) {
      event.preventDefault();
      this.#stepSelection(step);
    } else if (isSearch && event.key === "Enter" && this.#ranks.length) {
      const exact = this.#ranks.find((rank) => data.ids[rank].toLowerCase() === this.#query);
      selectSubject(exact ?? this.#ranks[0]);
    }
  }

  get #query() {
    return this.#search.value.trim().toLowerCase();
  }

  /** Move by `step` rows of the table. From a subject that the search hides, go to the first. */
  #stepSelection(step) {
    const index = this.#ranks.indexOf(selection.rank);
    if (this.#ranks.length)
      selectSubject(this.#ranks[index < 0 ? 0 : clamp(index + step, 0, this.#ranks.length - 1)]);
  }

  #filterRows() {
    const { key, isDescending } = this.#sort,
      values = data.metrics[key],
      sign = isDescending ? -1 : 1,
      query = this.#query,
      collator = new Intl.Collator("en", { numeric: true });
    this.#ranks = ALL_RANKS.filter((rank) => data.ids[rank].toLowerCase().includes(query)).sort(
      (a, b) =>
        values
          ? Number.isNaN(values[a]) - Number.isNaN(values[b]) || sign * (values[a] - values[b])
          : sign * collator.compare(data.ids[a], data.ids[b]),
    );
    this.#showPage(0);
  }

  #revealSelection() {
    if (!this.#ranks.includes(selection.rank)) {
      this.#search.value = ""; // a plot has selected a subject that the search hides
      this.#filterRows();
    }
    const index = this.#ranks.indexOf(selection.rank),
      container = this.#container,
      { scrollTop } = container;
    this.#showPage(index - (index % ROWS_PER_PAGE));
    const { offsetTop, offsetHeight } = container.querySelector(".selected"),
      lowest = offsetTop + offsetHeight - container.clientHeight;
    const highest = offsetTop - container.querySelector("thead").offsetHeight;
    container.scrollTop = clamp(scrollTop, lowest, highest);
  }

  #showPage(start) {
    const ranks = this.#ranks,
      end = Math.min(start + ROWS_PER_PAGE, ranks.length),
      index = ranks.indexOf(selection.rank);
    this.#pageStart = start;
    const rows = ranks.slice(start, end).map((rank) => {
      const cells = this.#keys.map((key) => METRICS[key][2](data.metrics[key][rank]));
      const id = createElement("span", data.ids[rank], { title: data.ids[rank] });
      const row = createRow([id, ...cells], { onclick: () => selectSubject(rank) });
      row.classList.toggle("selected", rank === selection.rank);
      row.classList.toggle("suspect", Boolean(data.reasons[rank]));
      return row;
    });
    this.#container.querySelector("tbody").replaceChildren(...rows);
    this.#container.scrollTop = 0;
    const total = formatCount(data.ids.length),
      matches = this.#query ? `${formatCount(ranks.length)} that match, among ${total}` : total;
    getElement("list-status").textContent = ranks.length
      ? `Rows ${formatCount(start + 1)} to ${formatCount(end)} of ${matches}`
      : `None of the ${total} ids matches`;
    const hasPages = ranks.length > ROWS_PER_PAGE;
    for (const [id, isEnabled] of Object.entries({
      "previous-page": start > 0,
      "next-page": end < ranks.length,
    }))
      Object.assign(getElement(id), { hidden: !hasPages, disabled: !isEnabled });
    // Unlike `disabled`, this keeps the keyboard's focus on the button at the end of the list.
    getElement("previous").ariaDisabled = !ranks.length || index === 0;
    getElement("next").ariaDisabled = index === ranks.length - 1;
  }
}
