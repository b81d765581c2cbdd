"""Each kernel on one point at a bandwidth of 1, and on a sample at the rule's bandwidth."""

import matplotlib.pyplot as plt
import numpy as np

import pipeline

kernels = ["gaussian", "exponential", "tophat", "epanechnikov", "linear", "cosine"]
kernels += ["quartic", "triweight", "boxcar"]
rng = np.random.default_rng(0)
sample = np.r_[rng.normal(-1.2, 0.4, 120), rng.normal(1, 0.7, 280)]

figure, panels = plt.subplots(3, 3, figsize=(8, 6), sharex=True, sharey=True, layout="constrained")
for kernel, axes in zip(kernels, panels.flat, strict=True):
    one = pipeline.density([0], kernel=kernel, bandwidth=1, bounds=[-3.5, 3.5], size=700)
    many = pipeline.density(sample, kernel=kernel, bounds=[-3.5, 3.5], size=700)
    assert many.mass_in_grid > 0.99
    axes.fill_between(one.axes[0], one.values, color="0.85", label="one point")
    axes.plot(many.axes[0], many.values, label="400 points")
    axes.set_title(kernel)
panels[0, 0].legend(frameon=False)
figure.savefig("kernels.png")
