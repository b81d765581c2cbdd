// One column's density over its histogram and quartiles, and the likelihood of each bandwidth.
class Curve extends Plot {
  constructor(parent, view, values) {
    super(parent, [view.names[0], report.unit]);
    const [low, high] = view.bounds[0], cell = (high - low) / values.length;
    const tallest = Math.min(Math.max(view.peak, ...(view.bars?.heights ?? [])), 1.6 * view.peak);
    Object.assign(this, { view, values, low, cell, x: view.home[0], y: [0, 1.05 * tallest] });
    const key = `${view.bars ? "Grey: a histogram of the rows. " : ""}Dotted: the quartiles, ${view.quartiles.map((q) => number(q, 5)).join(" · ")}.`;
    this.readout.textContent = key;
    this.canvas.onpointerleave = () => (this.readout.textContent = key);
    this.canvas.onpointermove = (event) => {
      const k = Math.floor((this.under(event)[0] - low) / cell);
      this.readout.textContent = `${view.names[0]} ${place(low + (k + 0.5) * cell, cell / 2)}: ${number(values[k] ?? 0)}`;
    };
  }

  home() {
    this.measure();
    this.axes("#eee");
    this.inside((pen) => {
      const { heights, ends } = this.view.bars ?? { heights: [] };
      pen.fillStyle = "#d9d9d9";
      heights.forEach((height, k) => {
        const [a, b] = [k, k + 1].map((edge) => this.across(ends[0] + ((ends[1] - ends[0]) * edge) / heights.length));
        pen.fillRect(a, this.down(height), b - a + 0.5, this.down(0) - this.down(height));
      });
      const points = [...this.values].flatMap((value, k) =>
        (report.stepped ? [k, k + 1] : [k + 0.5]).map((at) => [this.low + at * this.cell, value]));
      trace(this, points, this.view.quartiles);
    });
  }
}

class Likelihood extends Plot {
  constructor(parent, { likelihood, bandwidth }) {
    super(parent, ["Bandwidth", "Mean leave-one-out log likelihood"]);
    const heights = likelihood.map(([, own]) => own), low = Math.min(...heights), high = Math.max(...heights);
    const spare = (high - low || 1) / 20;
    Object.assign(this, { likelihood, bandwidth, y: [low - spare, high + spare] });
    this.x = [0, 1.03 * Math.max(...likelihood.map(([own]) => own))];
    this.readout.textContent = "Dotted: the bandwidth that was used.";
  }

  home() {
    this.measure();
    this.axes("#eee");
    this.inside(() => trace(this, this.likelihood, [this.bandwidth]));
  }
}

function trace(plot, points, marks) {
  const { pen } = plot;
  Object.assign(pen, { strokeStyle: "#1f77b4", lineWidth: 2, lineJoin: "round" });
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(plot.across(x), plot.down(y));
  pen.stroke();
  Object.assign(pen, { strokeStyle: "#444", lineWidth: 1 });
  pen.setLineDash([2, 3]);
  pen.beginPath();
  for (const x of marks) {
    pen.moveTo(plot.across(x), plot.top);
    pen.lineTo(plot.across(x), plot.top + plot.height);
  }
  pen.stroke();
}
