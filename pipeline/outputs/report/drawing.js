// What images and curves share: elements, numbers, axes, and unpacking values.
"use strict";
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);

function element(tag, text, parent) {
  const made = document.createElement(tag);
  if (text) made.textContent = text;
  return parent ? parent.appendChild(made) : made;
}

function number(value, digits = 3) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e12)) return value.toExponential(digits - 1).replace(/\.?0+e/, "e");
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

// With enough digits to tell it from a place `step` away.
function place(value, step) {
  const digits = Math.floor(Math.log10(Math.abs(value) || step)) - Math.floor(Math.log10(step)) + 1;
  return number(value, Math.min(Math.max(digits, 1), 17));
}

function ticks(low, high, count) {
  const rough = (high - low) / Math.max(count, 2), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((own) => own * power >= rough), first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 50);
  return { step, values: Array.from({ length }, (_, k) => (first + k) * step + 0) };
}

async function unpack(view) {
  const bytes = Uint8Array.from(atob(view.values), (letter) => letter.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float64Array(planes.length / 2), { steps, faintest } = report.scale;
  const levels = Array.from({ length: steps + 1 }, (_, k) => k && view.peak * faintest ** (1 - k / steps));
  for (let k = 0, level = 0; k < values.length; k++) {
    level = (level + planes[k] + (planes[values.length + k] << 8)) & 0xffff;
    values[k] = levels[level];
  }
  return values;
}

// A canvas with axes. `x` and `y` are the ranges in sight.
class Plot {
  constructor(parent, names, bottom = 46) {
    this.figure = element("figure", "", parent);
    this.canvas = element("canvas", "", this.figure);
    this.readout = element("figcaption", "", this.figure);
    this.pen = this.canvas.getContext("2d");
    Object.assign(this, { names, margin: bottom, labels: [place, place] });
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", report.title);
  }

  measure() {
    const { clientWidth: width, clientHeight: height } = this.canvas, ratio = devicePixelRatio;
    Object.assign(this.canvas, { width: width * ratio, height: height * ratio });
    Object.assign(this, { left: 84, top: 8, width: width - 92, height: height - 8 - this.margin });
    this.pen.scale(ratio, ratio);
    this.pen.font = "13px system-ui, sans-serif";
  }

  across(x) { return this.left + ((x - this.x[0]) / (this.x[1] - this.x[0])) * this.width; }
  down(y) { return this.top + ((this.y[1] - y) / (this.y[1] - this.y[0])) * this.height; }

  under({ offsetX, offsetY }) {
    return [
      this.x[0] + ((offsetX - this.left) / this.width) * (this.x[1] - this.x[0]),
      this.y[1] - ((offsetY - this.top) / this.height) * (this.y[1] - this.y[0]),
    ];
  }

  text(words, x, y, align = "center") {
    Object.assign(this.pen, { fillStyle: "#333", textAlign: align, textBaseline: "middle" });
    this.pen.fillText(words, x, y);
  }

  inside(draw) {
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(this.left, this.top, this.width, this.height);
    this.pen.clip();
    draw(this.pen);
    this.pen.restore();
  }

  axes(lineColour) {
    const { pen, left, top, width, height } = this;
    const xs = ticks(...this.x, width / 110), ys = ticks(...this.y, height / 60);
    for (const x of xs.values) this.text(this.labels[0](x, xs.step), this.across(x), top + height + 12);
    for (const y of ys.values) this.text(this.labels[1](y, ys.step), left - 6, this.down(y), "right");
    pen.fillStyle = lineColour;
    for (const x of xs.values) pen.fillRect(this.across(x), top, 1, height);
    for (const y of ys.values) pen.fillRect(left, this.down(y), width, 1);
    this.text(this.names[0], left + width / 2, top + height + 32);
    pen.save();
    pen.rotate(-Math.PI / 2);
    this.text(this.names[1], -top - height / 2, 10);
    pen.restore();
  }
}
