// Plays the leads in a loop, and presses a control for each of its `data-keys`.

const FRAME_MILLISECONDS = 400;

const slider = document.querySelector("input");
const pause = document.getElementById("pause");

/** @type {(selector: string) => HTMLElement[]} */
const all = (selector) => [...document.querySelectorAll(selector)].filter((one) => one instanceof HTMLElement);

if (slider && pause) {
  const isPaused = () => pause.ariaPressed === "true";
  const show = () => {
    for (const element of all("[data-frame]")) element.hidden = element.dataset.frame !== slider.value;
  };
  pause.ariaPressed = String(matchMedia("(prefers-reduced-motion)").matches);
  pause.addEventListener("click", () => {
    pause.ariaPressed = String(!isPaused());
  });
  slider.addEventListener("input", () => {
    pause.ariaPressed = "true";
    show();
  });
  // After a drag the arrows must choose again, and not move the slider.
  slider.addEventListener("pointerup", () => slider.blur());
  setInterval(() => {
    if (isPaused()) return;
    slider.valueAsNumber = (slider.valueAsNumber + 1) % (Number(slider.max) + 1);
    show();
  }, FRAME_MILLISECONDS);
}

let answered = false;
addEventListener("submit", (event) => {
  if (answered) event.preventDefault();
  answered = true;
});
addEventListener("pageshow", () => {
  answered = false;
});

addEventListener("keydown", (event) => {
  // A key that is held down would answer for pairs that nobody saw.
  if (event.repeat || event.altKey || event.ctrlKey || event.metaKey || event.target === slider) return;
  const key = event.key.toLowerCase();
  const control = all("[data-keys]").find((one) => one.dataset.keys?.toLowerCase().split(" ").includes(key));
  if (control) {
    event.preventDefault();
    control.click();
  }
});
