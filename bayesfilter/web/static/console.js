const checkboxes = [...document.querySelectorAll("input[type=checkbox][name=id]")];
const selectAll = document.getElementById("select-all");

// Save the selection by message id in the history entry, since the list may have changed when the user goes back.
function saveSelection() {
  const selectedIds = checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value);
  history.replaceState({ selectedIds }, "");
  selectAll.checked = selectedIds.length === checkboxes.length;
  document.getElementById("selection-count").value = selectedIds.length ? `${selectedIds.length} selected` : "";
}

selectAll?.form.addEventListener("change", ({ target }) => {
  if (target === selectAll) for (const checkbox of checkboxes) checkbox.checked = selectAll.checked;
  saveSelection();
});

// A large history is searched one range per request, so continue with the next range.
if (document.getElementById("searching")) location.replace(document.querySelector("a[rel=next]").href);

let isSubmitting = false;

addEventListener("pageshow", () => {
  isSubmitting = false;
  for (const checkbox of checkboxes) checkbox.checked = history.state?.selectedIds?.includes(checkbox.value) ?? false;
  if (selectAll) saveSelection();
});

// Prevent double submission: the second response would replace the first, and with it the Undo button.
addEventListener("submit", (event) => {
  if ((event.submitter?.formMethod || event.target.method) !== "post") return;
  if (isSubmitting) event.preventDefault();
  isSubmitting = true;
  setTimeout(() => (isSubmitting = false), 5000); // in case the request is cancelled
});
