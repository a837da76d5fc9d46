"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A report holds each image once.
const sources = new Map(all("img[data-image][src]").map((image) => [image.dataset.image, image.src]));
for (const image of all("img[data-image]:not([src])")) image.src = sources.get(image.dataset.image);
