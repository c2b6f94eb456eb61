"use strict";
// Each slice is one grey JPEG with its panels above each other. A table for each panel turns grey into colour.
// A last panel, which is not shown, is white where voxels are scored.
const byId = (id) => document.getElementById(id);
const palettes = JSON.parse(byId("palettes").textContent);
const patients = document.querySelectorAll("script.patient");
const rows = document.querySelectorAll(".scores tbody tr");
const UNSCORED = [70, 70, 70];
let redraws = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function appearance(panel, channel) {
  const grey = (level) => [level, level, level];
  const blackToWhite = [grey(0), grey(255)];
  if (panel === "MR") {
    return { table: palettes.hu.map((_, level) => grey(level)), scale: blackToWhite, caption: `MR (${channel})` };
  }
  const caption = (low, high) => `${panel === "Error" ? "Error (sCT − CT)" : panel}, ${low} to ${high} HU`;
  const table = palettes.colours[panel];
  if (table) return { table, scale: table, caption: caption(...palettes.ranges[panel]) };
  const [level, width] = byId("window").value.split(" ").map(Number);
  const low = level - width / 2;
  const windowed = palettes.hu.map((hu) => grey((255 * (hu - low)) / width));
  return { table: windowed, scale: blackToWhite, caption: caption(low, low + width) };
}

function paint(figure, image, panels, position, look) {
  const canvas = figure.querySelector("canvas");
  canvas.width = image.width;
  canvas.height = image.height / (panels.length + 1);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const read = (panel) => {
    context.drawImage(image, 0, -panel * canvas.height);
    return context.getImageData(0, 0, canvas.width, canvas.height);
  };
  const scored = panels[position] === "Error" ? read(panels.length).data : null;
  const pixels = read(position);
  for (let at = 0; at < pixels.data.length; at += 4) {
    pixels.data.set(scored && scored[at] < 128 ? UNSCORED : look.table[pixels.data[at]], at);
  }
  context.putImageData(pixels, 0, 0);
  figure.querySelector("figcaption").textContent = look.caption;
  figure.style.setProperty("--scale", `linear-gradient(to right, ${look.scale.map((rgb) => `rgb(${rgb})`)})`);
}

function planeView(plane, patient) {
  const [width, height] = plane.size;
  const figures = plane.panels.map(() => {
    const canvas = element("canvas", { style: `aspect-ratio: ${width} / ${height}` });
    const sides = [...plane.sides].map((side) => element("span", {}, side));
    const picture = element("div", { className: "picture" }, canvas, ...sides);
    return element("figure", {}, element("div", { className: "whose" }, patient.name), picture, element("figcaption"));
  });
  const last = plane.slices.length - 1;
  const worst = plane.slices.findIndex((slice) => slice.worst);
  const slider = element("input", { type: "range", max: last, value: plane.start, hidden: last === 0 });
  slider.setAttribute("aria-label", `${plane.name} slice`);
  const jump = element("button", { hidden: last === 0 || worst < 0 }, "Worst slice");
  const where = element("output");
  const image = new Image();
  image.onload = () => {
    const slice = plane.slices[slider.value];
    plane.panels.forEach((panel, at) => paint(figures[at], image, plane.panels, at, appearance(panel, patient.channel)));
    where.textContent = last ? `${slice.place}${slice.worst ? ", the slice of most error" : ""}` : "";
  };
  slider.oninput = () => (image.src = `data:image/jpeg;base64,${plane.slices[slider.value].jpeg}`);
  jump.onclick = () => {
    slider.value = worst;
    slider.oninput();
  };
  slider.oninput();
  redraws.push(slider.oninput);
  return element(
    "div",
    { className: "plane" },
    element("div", { className: "slider" }, element("b", {}, plane.name), slider, jump, where),
    element("div", { className: "panels", style: `--panel: ${width > 2 * height ? 28 : 10}em` }, ...figures),
  );
}

// Everything that is shown follows from the controls, so the two cannot disagree.
function show() {
  const index = byId("patient").selectedIndex;
  const patient = JSON.parse(patients[index].textContent);
  history.replaceState(index, "");
  byId("shown").textContent = patient.name;
  rows.forEach((row) => row.classList.toggle("chosen", row.sectionRowIndex === index));
  byId("flags").replaceChildren(...patient.flags.map((flag) => element("li", {}, flag)));
  redraws = [];
  byId("planes").replaceChildren(...patient.planes.map((plane) => planeView(plane, patient)));
}

rows.forEach((row) => {
  row.querySelector("button").onclick = () => {
    byId("patient").selectedIndex = row.sectionRowIndex;
    show();
    byId("patient").focus({ preventScroll: true });
    byId("viewer").scrollIntoView();
  };
});
byId("patient").onchange = show;
byId("window").onchange = () => redraws.forEach((redraw) => redraw());
onpageshow = () => {
  byId("patient").selectedIndex = history.state < patients.length ? history.state : 0;
  show();
};
