export const seeds = (count) => Array.from({ length: count }, (_, i) => Number(process.env.REPLICA_LENS_SEED ?? 1) + i);

/** Draws one of some choices, and the same ones for the same seed. */
export function picker(seed) {
  let state = Math.imul(seed, 2654435761);
  return (choices) =>
    choices[Math.floor((((state = Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32) * choices.length)];
}
