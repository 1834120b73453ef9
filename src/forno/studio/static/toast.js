// Transient messages.

const toast = document.getElementById("toast");
let hideTimer;

export function showToast(text, { isError = false } = {}) {
  toast.textContent = text;
  toast.classList.toggle("failed", isError);
  requestAnimationFrame(positionToast);
  clearTimeout(hideTimer);
  hideTimer = setTimeout(() => toast.replaceChildren(), isError ? 8000 : 1500 + 50 * text.length);
}

export const showError = (error) => showToast(error.message, { isError: true });

export async function copyText(text, description) {
  // The Clipboard API exists only on HTTPS and localhost.
  if (!navigator.clipboard) return void prompt(`Copy this ${description}:`, text);
  await navigator.clipboard.writeText(text).then(() => showToast(`Copied the ${description}`), showError);
}

/** Moves the toast to the lowest position that overlaps the fewest visible controls. */
function positionToast() {
  if (!toast.textContent) return;
  const { left, right, height } = toast.getBoundingClientRect();
  const obstacles = [...document.querySelectorAll("button, select, input, summary")].flatMap((control) => {
    const box = control.getBoundingClientRect();
    const isCovered = (y) => !control.parentNode.contains(document.elementFromPoint(box.x + box.width / 2, y));
    return box.right > left && box.left < right && !(isCovered(box.top + 1) && isCovered(box.bottom - 1)) ? [box] : [];
  });
  const candidates = Array.from(
    { length: (innerHeight - height) / 8 - 1 },
    (_, index) => innerHeight - height - 8 * (index + 2),
  );
  const overlapCounts = candidates.map(
    (top) => obstacles.filter((box) => box.bottom > top && box.top < top + height).length,
  );
  toast.style.top = `${candidates[overlapCounts.indexOf(Math.min(...overlapCounts))]}px`;
}

for (const type of ["scroll", "resize", "click"]) {
  addEventListener(type, () => requestAnimationFrame(positionToast), { capture: true, passive: true });
}
