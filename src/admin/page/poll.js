// Repeats a step while the tab is visible. Steps never overlap, and a slow broker is asked less often.

/** No longer, or a hung broker would go unnoticed for more than five seconds. */
const LONGEST_REST_MILLISECONDS = 2500;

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
      const rest = document.hidden ? undefined : await step();
      const took = performance.now() - start;
      if (isWanted) continue;
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
        if (rest) setTimeout(wake, Math.min(rest + took, 2 * rest, LONGEST_REST_MILLISECONDS));
      });
    }
  })();
}
