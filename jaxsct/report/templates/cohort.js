// Everything that is shown follows from the controls, so the two cannot disagree.
const rows = document.querySelectorAll(".scores tbody tr");
const choice = byId("patient");

function choose(index) {
  choice.selectedIndex = index;
  history.replaceState(index, "");
  byId("shown").textContent = choice.selectedOptions[0].textContent;
  rows.forEach((row) => row.classList.toggle("chosen", row.sectionRowIndex === index));
  byId("flags").replaceChildren(...JSON.parse(choice.selectedOptions[0].dataset.flags).map((flag) => element("li", {}, flag)));
  show(index);
}

rows.forEach((row) => {
  row.querySelector("button").onclick = () => {
    choose(row.sectionRowIndex);
    choice.focus({ preventScroll: true });
    byId("viewer").scrollIntoView();
  };
});
choice.onchange = () => choose(choice.selectedIndex);
onpageshow = () => choose(history.state !== null && history.state < choice.length ? history.state : 0);
