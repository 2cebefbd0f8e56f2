// Builds HTML and SVG elements. Strings become text nodes, so a class or file name is never parsed as markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Return the attributes of a rectangle for an xyxy box. */
export function getRectangle([left, top, right, bottom]) {
  return { x: left, y: top, width: right - left, height: bottom - top };
}

/** Make `svg` show the xyxy `region` of an image in that image's pixels, with `overlays` on top. */
export function drawImage(svg, url, region, ...overlays) {
  const rectangle = getRectangle(region);
  svg.setAttribute("viewBox", Object.values(rectangle).join(" "));
  const image = createSvgElement("image", { href: url, preserveAspectRatio: "none", ...rectangle });
  svg.replaceChildren(image, ...overlays);
}

/** Return a group that outlines `polygons`, and dims the rest of the xyxy `region` if that is given. */
export function createOutline(polygons, region) {
  const path = formatPath(polygons);
  const group = createSvgElement("g");
  if (region) group.append(createSvgElement("path", { class: "dimming", d: formatPath([getCorners(region)]) + path }));
  for (const name of ["outline-shadow", "outline"]) group.append(createSvgElement("path", { class: name, d: path }));
  return group;
}

export function getCorners([left, top, right, bottom]) {
  return [[left, top], [right, top], [right, bottom], [left, bottom]];
}

function formatPath(polygons) {
  return polygons.map((polygon) => `M${polygon.join(" ")}Z`).join("");
}

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
