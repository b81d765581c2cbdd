"""New handwritten digits, drawn from an estimate on 15 principal components."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV

import pipeline

digits = load_digits().data
pca = PCA(15, random_state=0).fit(digits)
search = GridSearchCV(pipeline.KernelDensity(), {"bandwidth": np.geomspace(1, 10, 12)})
model = search.fit(pca.transform(digits)).best_estimator_
new = pca.inverse_transform(model.sample(48, random_state=0))
assert 3 < model.bandwidth_ < 5

figure, panels = plt.subplots(2, figsize=(8, 6), layout="constrained")
for axes, images, title in zip(panels, (digits[:48], new), ("Real", "Sampled"), strict=True):
    spaced = np.pad(images.reshape(4, 12, 8, 8), [(0, 0), (0, 0), (1, 1), (1, 1)])
    sheet = np.block([list(row) for row in spaced])
    axes.imshow(sheet, cmap="binary", vmin=0, vmax=16)
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("digits.png")
