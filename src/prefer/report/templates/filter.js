const [search, trueLabel, predictedLabel, visibleCount] =
  ["search", "true", "predicted", "visible-count"].map((id) => document.getElementById(id));
const errors = [...document.querySelectorAll("#errors li")].map((item) => ({
  item,
  text: [...item.querySelectorAll(".text")].map((cell) => cell.textContent).join("\n").toLowerCase(),
}));

function applyFilters() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { item, text } of errors) {
    item.hidden = !(
      ["", ...item.dataset.true.split(" ")].includes(trueLabel.value) &&
      ["", ...item.dataset.predicted.split(" ")].includes(predictedLabel.value) &&
      words.every((word) => text.includes(word))
    );
  }
  visibleCount.textContent = `Showing ${errors.filter(({ item }) => !item.hidden).length} of ${errors.length}`;
}

for (const control of [search, trueLabel, predictedLabel]) control.addEventListener("input", applyFilters);
applyFilters();
