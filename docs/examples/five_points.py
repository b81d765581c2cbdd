"""An estimate is the mean of one kernel per point."""

import matplotlib.pyplot as plt
import numpy as np

import pipeline

points = [2.2, 2.8, 3.7, 5.3, 5.7]
grid = {"bandwidth": 1, "bounds": [-1.5, 9.5], "size": 275}

whole = pipeline.density(points, **grid)
parts = [pipeline.density([point], **grid).values / len(points) for point in points]
assert np.allclose(sum(parts), whole.values, atol=1e-5)

figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
axes.stackplot(whole.axes[0], parts, alpha=0.35, labels=[f"kernel at {x}" for x in points])
axes.plot(whole.axes[0], whole.values, "k", label="estimate")
axes.plot(points, np.zeros(5), "k^", clip_on=False)
axes.set(xlabel="x", ylabel="density")
axes.legend(frameon=False)
figure.savefig("five_points.png")
