// A small live plot of the last few minutes.

import { h, svg } from "./dom.js";

const WINDOW_SECONDS = 180;
// After a longer silence the line is broken, since nothing is known of that time.
const GAP_SECONDS = 5;
const WIDTH = 600;
const HEIGHT = 200;

/** The next of 1, 2, 5, 10, 20 and so on. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}

export class Chart {
  #points = [];
  #now = 0;
  #pointer = null;
  #reading = h("p", { class: "reading" });
  #scale = h("span", { class: "scale" });
  #cursor = svg("path", { class: "cursor" });

  /** A point has a value for each name in `series`. With `dots` the points stand alone; `least` is the lowest top of the scale. */
  constructor({ title, series, format, least = 1, dots = false, empty = "No data yet" }) {
    Object.assign(this, { format, least, dots, empty, series });
    this.lines = series.map((_, index) =>
      svg("path", { class: `${dots ? "dots" : "line"} series-${index}` }),
    );
    const grid = svg("path", {
      class: "grid",
      d: [0, 0.5, 1].map((share) => `M0 ${share * HEIGHT}H${WIDTH}`).join(""),
    });
    const pointing = {
      onpointermove: (event) => this.#point(event),
      onpointerleave: () => this.#point(null),
    };
    const plot = svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true", ...pointing },
      grid,
      this.#cursor,
      this.lines,
    );
    const axis = h(
      "p",
      { class: "axis" },
      h("span", {}, `${WINDOW_SECONDS / 60} min ago`),
      h("span", {}, "now"),
    );
    this.element = h(
      "section",
      { class: "chart", "aria-label": title },
      h("h2", {}, title),
      this.#reading,
      this.#scale,
      plot,
      axis,
    );
  }

  add(time, ...values) {
    this.#points.push({ time, values });
    this.#points = this.#points.filter((point) => point.time >= time - WINDOW_SECONDS);
  }

  draw(now) {
    this.#now = now;
    const points = this.#points.filter(({ time }) => time >= now - WINDOW_SECONDS);
    const top = roundUp(Math.max(this.least, ...points.flatMap(({ values }) => values)));
    const x = (time) => (WIDTH * (1 - (now - time) / WINDOW_SECONDS)).toFixed(1);
    const y = (value) => (HEIGHT * (1 - value / top)).toFixed(1);
    this.lines.forEach((line, series) => {
      const steps = points.map(({ time, values }, index) => {
        const joins = !this.dots && time - points[index - 1]?.time < GAP_SECONDS;
        return `${joins ? "L" : "M"}${x(time)} ${y(values[series])}h0`;
      });
      line.setAttribute("d", steps.join(""));
    });
    this.#scale.textContent = this.format(top);

    const distance = ({ time }) => Math.abs(now - (1 - (this.#pointer ?? 1)) * WINDOW_SECONDS - time);
    const shown = points.reduce(
      (best, point) => (distance(point) <= distance(best) ? point : best),
      points[0],
    );
    this.#cursor.setAttribute("d", shown && this.#pointer !== null ? `M${x(shown.time)} 0V${HEIGHT}` : "");
    const readings = shown?.values.map((value, index) =>
      h("span", { class: `series-${index}` }, h("b", {}, this.format(value)), " ", this.series[index]),
    );
    this.#reading.replaceChildren(...(readings ?? [this.empty]));
  }

  #point(event) {
    const box = event?.currentTarget.getBoundingClientRect();
    this.#pointer = event && (event.clientX - box.left) / box.width;
    this.draw(this.#now);
  }
}
