export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// paced returns a function that asks for load to be run. It merges bursts, and rests for longer than a load took, so that
// a large job does not keep the node busy. A call with true, for what the user asked, cuts the rest short.
export function paced(load) {
  let stale, loading, wake;
  return async (now) => {
    stale = true;
    if (now) wake?.();
    if (loading) return;
    for (loading = true; stale;) {
      const began = performance.now(), woken = new Promise((resolve) => (wake = resolve));
      stale = false;
      await load();
      await Promise.race([woken, pause(Math.max(400, 4 * (performance.now() - began)))]);
    }
    loading = false;
  };
}
