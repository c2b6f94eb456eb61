"use strict";
// The viewer of every page. Its state is one voxel, through which all planes pass. slices.py describes its data.
const byId = (id) => document.getElementById(id);
const palettes = JSON.parse(byId("palettes").textContent);
const NO_VALUE = [70, 70, 70];
const BEYOND = ["LR", "PA", "IS"];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function drawing(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const transformed = (matrix, point) => matrix.slice(0, 3).map((row) => point.reduce((sum, each, at) => sum + each * row[at], row[3]));
const inPlane = (plane) => [0, 1, 2].filter((axis) => axis !== plane.axis);
const nearest = (values, wanted) => values.reduce((best, each) => (Math.abs(each - wanted) < Math.abs(best - wanted) ? each : best));

// A function that says whether a voxel is in the mask.
async function unpacked({ corner, shape, bits }) {
  const zipped = new Blob([Uint8Array.from(atob(bits), (letter) => letter.charCodeAt(0))]);
  const bytes = new Uint8Array(await new Response(zipped.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
  const stride = Math.ceil(shape[2] / 8);
  return (voxel) => {
    const x = voxel[0] - corner[0], y = voxel[1] - corner[1], z = voxel[2] - corner[2];
    if (x < 0 || y < 0 || z < 0 || x >= shape[0] || y >= shape[1] || z >= shape[2]) return 0;
    return (bytes[(x * shape[1] + y) * stride + (z >> 3)] >> (7 - (z & 7))) & 1;
  };
}

// A function that gives a voxel's grey level in a panel, from the pictures of this plane.
async function decoded(plane, { shape, panels }) {
  const [across, up] = inPlane(plane);
  const columns = shape[across], rows = shape[up], pitch = 8 * Math.ceil(rows / 8);
  const canvas = element("canvas", { width: columns, height: pitch * panels.length });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const images = [], greys = [];
  await Promise.all(Object.entries(plane.jpegs).map(([index, jpeg]) => new Promise((onload) => {
    images[index] = element("img", { onload, src: `data:image/jpeg;base64,${jpeg}` });
  })));
  const read = (index) => {
    context.drawImage(images[index], 0, 0);
    return (greys[index] = new Uint8Array(new Uint32Array(context.getImageData(0, 0, columns, canvas.height).data.buffer)));
  };
  return (panel, voxel) =>
    (greys[voxel[plane.axis]] ?? read(voxel[plane.axis]))[(panel * pitch + rows - 1 - voxel[up]) * columns + columns - 1 - voxel[across]];
}

// Marching squares: within each four pixels, lines join the middles of the sides along which the mask changes.
function boundary(inside, columns, rows) {
  let path = "";
  const at = (column, row) => inside(Math.max(0, Math.min(column, columns - 1)), Math.max(0, Math.min(row, rows - 1)));
  for (let row = 0; row <= rows; row++) {
    let a = at(0, row - 1), c = at(0, row);
    for (let column = 0; column <= columns; column++) {
      const b = at(column, row - 1), d = at(column, row);
      if ((a + b + c + d) % 4) {
        const sides = [a !== b && [column, row - 0.5], b !== d && [column + 0.5, row], c !== d && [column, row + 0.5], a !== c && [column - 0.5, row]];
        sides.filter(Boolean).forEach((middle, count) => (path += (count % 2 ? "L" : "M") + middle));
      }
      a = b;
      c = d;
    }
  }
  return path;
}

function appearance({ label, colours, span, unit, windowed }) {
  const scale = palettes[colours];
  let table = scale;
  if (windowed) {
    const [level, width] = byId("window").value.split(" ").map(Number);
    span = [level - width / 2, level + width / 2];
    table = palettes.hu.map((hu) => Array(3).fill((255 * (hu - span[0])) / width));
  }
  const [low, high] = span.map((each) => +each.toPrecision(4));
  return { table, scale, caption: colours === "gray" && !windowed ? label : `${label}, ${low} to ${high} ${unit}` };
}

class Viewer {
  constructor(name, data) {
    Object.assign(this, data, { name, point: [...data.start], ring: null, hidden: new Set() });
    this.rows = this.planes.map((plane) => this.row(plane));
    byId("planes").replaceChildren(...this.rows.map((row) => row.node));
    byId("keys").replaceChildren(...this.outlines.map((outline) => this.key(outline)));
    this.ready = this.load();
    this.draw();
  }

  // A plane that has no pictures of its own is cut from the first.
  async load() {
    for (const plane of this.planes) plane.level = Object.keys(plane.jpegs).length ? await decoded(plane, this) : this.planes[0].level;
    for (const panel of this.panels) panel.known &&= await unpacked(panel.known);
    for (const outline of this.outlines) outline.mask = await unpacked(outline.mask);
  }

  key(outline) {
    const onchange = () => {
      this.hidden.delete(outline) || this.hidden.add(outline);
      this.draw();
    };
    const line = element("i", { style: `background: ${outline.colour}` });
    return element("label", {}, element("input", { type: "checkbox", checked: true, onchange }), line, outline.name);
  }

  figure(plane) {
    const [width, height] = plane.size, [columns, rows] = inPlane(plane).map((axis) => this.shape[axis]);
    const lines = drawing("svg", { viewBox: `0 0 ${columns} ${rows}`, preserveAspectRatio: "none" });
    const sides = [...plane.sides].map((side) => element("span", {}, side));
    const canvas = element("canvas", { width: columns, height: rows });
    const picture = element("div", { className: "picture", style: `--aspect: ${width / height}` }, canvas, lines, ...sides, element("i"));
    return element("figure", {}, element("div", { className: "whose" }, this.name), picture, element("figcaption"));
  }

  row(plane) {
    const own = Object.keys(plane.jpegs).map(Number);
    const indices = own.length ? own : [...Array(this.shape[plane.axis]).keys()];
    const move = (index) => this.go(this.point.with(plane.axis, index));
    const slider = element("input", { type: "range", max: indices.length - 1, hidden: indices.length === 1 });
    slider.setAttribute("aria-label", `${plane.name} slice`);
    slider.oninput = () => move(indices[slider.value]);
    const worst = this.worst[plane.axis];
    const jump = element("button", { hidden: slider.hidden || !indices.includes(worst), onclick: () => move(worst) }, "Worst slice");
    const figures = this.panels.map(() => this.figure(plane));
    for (const picture of figures.map((figure) => figure.querySelector(".picture"))) {
      picture.onclick = ({ clientX, clientY }) => {
        const box = picture.getBoundingClientRect(), point = this.point.with(plane.axis, indices[slider.value]);
        const shares = [(box.right - clientX) / box.width, (box.bottom - clientY) / box.height];
        inPlane(plane).forEach((axis, at) => (point[axis] = shares[at] * this.shape[axis] - 0.5));
        slider.focus({ preventScroll: true });
        this.go(point, true);
      };
      // The wheel scrolls the page until a plane has been chosen.
      picture.onwheel = (event) => {
        if (document.activeElement !== slider) return;
        event.preventDefault();
        slider.stepDown(Math.sign(event.deltaY));
        slider.oninput();
      };
    }
    const where = element("output"), [width, height] = plane.size;
    const node = element(
      "div",
      { className: "plane" },
      element("div", { className: "slider" }, element("b", {}, plane.name), slider, jump, where),
      element("div", { className: "panels", style: `--panel: ${width > 2.5 * height ? 28 : 10}em` }, ...figures),
    );
    return { plane, indices, slider, where, figures, node };
  }

  voxel(point) {
    return point.map((each, axis) => Math.max(0, Math.min(Math.round(each), this.shape[axis] - 1)));
  }

  go(point, ringed = false) {
    this.point = this.voxel(point);
    if (ringed) this.ring = this.point;
    this.draw();
  }

  // As a scanner gives it, such as "S 52 mm".
  position(plane, index) {
    const middle = this.shape.map((side) => (side - 1) / 2).with(plane.axis, index);
    const mm = +transformed(this.affine, middle)[plane.axis].toFixed(1);
    return `${BEYOND[plane.axis][+(mm >= 0)]} ${Math.abs(mm)} mm`;
  }

  async draw() {
    await this.ready;
    for (const { plane, indices, slider, where, figures } of this.rows) {
      const index = nearest(indices, this.point[plane.axis]);
      slider.value = indices.indexOf(index);
      figures.forEach((figure, panel) => this.paint(figure, plane, index, panel, this.ring));
      const remark = index === this.worst[plane.axis] ? ", the slice of most error" : "";
      where.textContent = slider.hidden ? "" : this.position(plane, index) + remark;
      slider.setAttribute("aria-valuetext", where.textContent);
    }
  }

  paint(figure, plane, index, panel, ring) {
    const [across, up] = inPlane(plane), columns = this.shape[across], rows = this.shape[up];
    const { name, known } = this.panels[panel], look = appearance(this.panels[panel]);
    const mark = figure.querySelector(".picture i");
    mark.hidden = ring?.[plane.axis] !== index;
    if (ring) mark.style = `right: ${(100 * (ring[across] + 0.5)) / columns}%; bottom: ${(100 * (ring[up] + 0.5)) / rows}%`;
    const outlines = this.outlines.filter((outline) => outline.on.includes(name) && !this.hidden.has(outline));
    const shown = [index, look.caption, ...outlines.map((outline) => outline.name)].join();
    if (figure.shown === shown) return;
    figure.shown = shown;

    const voxel = [index, index, index];
    const at = (column, row) => ((voxel[across] = columns - 1 - column), (voxel[up] = rows - 1 - row), voxel);
    const pixels = new ImageData(columns, rows), bytes = pixels.data.fill(255);
    for (let pixel = 0; pixel < columns * rows; pixel++) {
      at(pixel % columns, Math.floor(pixel / columns));
      const colour = known && !known(voxel) ? NO_VALUE : look.table[plane.level(panel, voxel)];
      for (let part = 0; part < 3; part++) bytes[4 * pixel + part] = colour[part];
    }
    figure.querySelector("canvas").getContext("2d").putImageData(pixels, 0, 0);
    const line = ({ colour, mask }) => drawing("path", { stroke: colour, d: boundary((column, row) => mask(at(column, row)), columns, rows) });
    figure.querySelector("svg").replaceChildren(...outlines.map(line));
    figure.querySelector("figcaption").textContent = look.caption;
    figure.style.setProperty("--scale", `linear-gradient(to right, ${look.scale.map((rgb) => `rgb(${rgb})`)})`);
  }

  // The first image in every plane through a place, for paper, where a link leads nowhere.
  async picture(node, place) {
    await this.ready;
    const voxel = this.voxel(transformed(this.inverse, place));
    for (const plane of this.planes) {
      const figure = node.appendChild(this.figure(plane));
      this.paint(figure, plane, voxel[plane.axis], 0, voxel);
      figure.querySelector("figcaption").prepend(`${plane.name}, ${this.position(plane, voxel[plane.axis])}: `);
    }
  }
}

let viewer;

function show(index) {
  const { name, slices } = JSON.parse(document.querySelectorAll("script.slices")[index].textContent);
  viewer = new Viewer(name, slices);
}

for (const link of document.querySelectorAll("a[data-place]")) {
  link.onclick = (event) => {
    event.preventDefault();
    viewer.go(transformed(viewer.inverse, JSON.parse(link.dataset.place)), true);
    viewer.rows[0].slider.focus({ preventScroll: true });
    byId("planes").scrollIntoView();
  };
}
byId("window")?.addEventListener("change", () => viewer.draw());
