// A map, or two columns, to pan and zoom.
const degrees = (positive, negative, limit) => (value, step) => {
  if (limit === 180) value -= 360 * Math.round(value / 360);
  const side = Math.abs(value) < step / 1e3 || Math.abs(value) === 180 ? "" : value > 0 ? positive : negative;
  return Math.abs(value) > limit ? "" : `${place(Math.abs(value), step)}°${side}`;
};

class Heatmap extends Plot {
  constructor(parent, view, values) {
    super(parent, report.sphere ? ["", ""] : view.names, report.sphere ? 84 : 104);
    Object.assign(this, { view, values });
    this.picture = this.paint(view, values);
    if (report.sphere) this.labels = [degrees("E", "W", 180), degrees("N", "S", 90)];
    this.canvas.className = "image";
    this.readout.textContent = "Drag to pan, scroll to zoom, point for a value.";
    this.listen();
  }

  share(value) {
    const { low, peak } = this.view;
    return Math.max(low ? Math.log(value / low) / Math.log(peak / low) : value / peak, 0);
  }

  paint({ size: [columns, rows] }, values) {
    const picture = Object.assign(element("canvas"), { width: columns, height: rows });
    const pixels = new ImageData(columns, rows), words = new Uint32Array(pixels.data.buffer);
    const colours = new Uint32Array(Uint8Array.from(report.colours).buffer);
    values.forEach((value, k) => {
      words[(rows - 1 - (k % rows)) * columns + Math.floor(k / rows)] = colours[Math.round(255 * this.share(value))];
    });
    picture.getContext("2d").putImageData(pixels, 0, 0);
    return picture;
  }

  home() {
    this.measure();
    [this.x, this.y] = this.view.home;
    if (report.isMap) {
      const squash = report.sphere ? Math.max(Math.cos(((this.y[0] + this.y[1]) * Math.PI) / 360), 0.05) : 1;
      const excess = ((this.x[1] - this.x[0]) * squash) / (this.y[1] - this.y[0]) / (this.width / this.height);
      this.scale(this.middle(), Math.max(1 / excess, 1), Math.max(excess, 1));
    }
    this.draw();
  }

  middle() { return [(this.x[0] + this.x[1]) / 2, (this.y[0] + this.y[1]) / 2]; }

  scale([x, y], wider, taller) {
    this.x = this.x.map((end) => x + (end - x) * wider);
    this.y = this.y.map((end) => y + (end - y) * taller);
  }

  zoom(factor, about = this.middle()) {
    const span = (this.x[1] - this.x[0]) * factor, [west, east] = this.view.home[0];
    if (factor > 1 ? span > 30 * (east - west) || (report.sphere && span > 900) : span < 1e-4 * (east - west)) return;
    this.scale(about, factor, factor);
    // A degree of longitude shrinks towards the poles, and the shapes in sight should stay true.
    if (report.sphere && this.y[1] - this.y[0] < 90) {
      const squash = Math.max(Math.cos((this.middle()[1] * Math.PI) / 180), 0.05);
      this.scale(about, ((this.y[1] - this.y[0]) * this.width) / this.height / squash / span, 1);
    }
    this.draw();
  }

  listen() {
    const buttons = Object.assign(element("div", "", this.figure), { className: "zoom" });
    const actions = { "+": () => this.zoom(0.5), "−": () => this.zoom(2), Reset: () => this.home() };
    for (const [name, act] of Object.entries(actions)) element("button", name, buttons).onclick = act;
    let held = null;
    this.canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoom(Math.exp(Math.max(Math.min(event.deltaY, 200), -200) / 300), this.under(event));
    };
    this.canvas.onpointerdown = (event) => {
      held = this.under(event);
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onlostpointercapture = () => (held = null);
    this.canvas.onpointermove = (event) => {
      const [x, y] = this.under(event);
      if (!held) return this.read(x, y);
      this.x = this.x.map((end) => end + held[0] - x);
      this.y = this.y.map((end) => end + held[1] - y);
      this.draw();
    };
  }

  read(x, y) {
    const { bounds, size, averaged, names, peak } = this.view, west = bounds[0][0];
    const at = [report.sphere ? x - 360 * Math.floor((x - west) / 360) : x, y];
    const cell = bounds.map(([low, high], k) => (high - low) / size[k]);
    const [i, j] = at.map((own, k) => Math.floor((own - bounds[k][0]) / cell[k]));
    const value = i >= 0 && i < size[0] && j >= 0 && j < size[1] ? this.values[i * size[1] + j] : null;
    const where = at.map((own, k) => (report.sphere ? "" : `${names[k]} `) + this.labels[k](own, cell[k] / 10));
    const shown = value ? number(value) : value === 0 ? `under ${number(peak * report.scale.faintest, 1)}` : "no value";
    this.readout.textContent = `${where.join(", ")}: ${shown}${averaged && value ? " (cells averaged)" : ""}`;
  }

  // The world repeats sideways.
  turns(west, east) {
    if (!report.sphere) return [0];
    const first = Math.ceil((this.x[0] - east) / 360), length = Math.floor((this.x[1] - west) / 360) - first + 1;
    return Array.from({ length }, (_, k) => 360 * (first + k));
  }

  draw() {
    this.measure();
    const [[west, east], [south, north]] = this.view.bounds;
    this.inside((pen) => {
      pen.fillStyle = `rgb(${report.colours.slice(0, 3)})`;
      pen.fillRect(this.left, this.top, this.width, this.height);
      const width = this.across(east) - this.across(west), top = this.down(north);
      pen.imageSmoothingEnabled = !report.stepped;
      pen.imageSmoothingQuality = "high";
      for (const turn of this.turns(west, east)) {
        pen.drawImage(this.picture, this.across(west + turn), top, width, this.down(south) - top);
      }
      for (const turn of this.turns(-180, 720)) {
        if (report.coast) this.lines(pen, report.coast, turn, "rgba(190, 225, 235, 0.6)", 0.7);
        if (report.outline) this.lines(pen, report.outline, turn, "white", 1.2);
      }
    });
    this.axes("rgba(255, 255, 255, 0.1)");
    this.key();
  }

  lines(pen, { step, steps, starts }, turn, strokeStyle, lineWidth) {
    Object.assign(pen, { strokeStyle, lineWidth });
    pen.beginPath();
    for (let k = 0, line = 0, x = 0, y = 0, seen = false; 2 * k < steps.length; k++) {
      const across = this.across((x += steps[2 * k]) * step + turn), down = this.down((y += steps[2 * k + 1]) * step);
      const begins = k === starts[line] && ++line, before = seen;
      seen = Math.abs(across) < 2 * this.width + 999 && Math.abs(down) < 2 * this.height + 999;
      if (seen) before && !begins ? pen.lineTo(across, down) : pen.moveTo(across, down);
    }
    pen.stroke();
  }

  key() {
    const { low, peak } = this.view, width = Math.min(this.width - 20, 420), top = this.top + this.height + this.margin - 54;
    for (let k = 0; k < 256; k++) {
      this.pen.fillStyle = `rgb(${report.colours.slice(4 * k, 4 * k + 3)})`;
      this.pen.fillRect(this.left + (k * width) / 256, top, width / 256 + 1, 12);
    }
    const powers = low ? ticks(Math.log10(low), Math.log10(peak), width / 60).values.filter(Number.isInteger) : [];
    for (const mark of low ? powers.map((power) => 10 ** power) : ticks(0, peak, width / 90).values) {
      this.text(number(mark), this.left + width * this.share(mark), top + 22);
    }
    this.text(report.unit + (low ? ", log scale" : ""), this.left, top + 42, "left");
  }
}
