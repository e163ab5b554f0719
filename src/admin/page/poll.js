// Repeats a step while the tab is visible. Steps never overlap, and a slow broker is asked less often.

/** Resting this many times as long as a step took bounds the share of the broker's time that a tab can take. */
const REST_FACTOR = 5;
const LONGEST_REST_MILLISECONDS = 10_000;

/** @param {() => Promise<number>} step Returns how many milliseconds to rest. */
export function poll(step) {
  let wake = () => {};
  let isWanted = false;
  const hurry = () => {
    isWanted = true;
    wake();
  };
  addEventListener("refresh", hurry);
  addEventListener("hashchange", hurry);
  document.addEventListener("visibilitychange", hurry);

  (async () => {
    for (;;) {
      isWanted = false;
      const start = performance.now();
      const rest = document.hidden ? LONGEST_REST_MILLISECONDS : await step();
      const backOff = Math.min(REST_FACTOR * (performance.now() - start), LONGEST_REST_MILLISECONDS);
      if (isWanted) continue;
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
        setTimeout(wake, Math.max(rest, backOff));
      });
    }
  })();
}
