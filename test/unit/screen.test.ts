import fc from 'fast-check';
import { expect, test } from 'vitest';
import { History } from '../../src/engine/topology/history';
import { GLYPH, spread } from '../../webview/flags';

test("the timeline's marks never overlap or leave the page, and each kind keeps one near each of its places", () => {
  const flag = fc.record({
    x: fc.integer({ min: 150, max: 690 }),
    kind: fc.constantFrom('position', 'breakpoint', 'schema', 'blocker'),
  });
  fc.assert(
    fc.property(fc.array(flag, { maxLength: 200, size: 'max' }), (flags) => {
      const placed = spread(
        flags.map((each) => ({ ...each, glyph: '', title: '' })),
        700,
      );
      for (const [i, { glyphX }] of placed.entries()) {
        expect(glyphX - (placed[i - 1]?.glyphX ?? 0)).toBeGreaterThanOrEqual(GLYPH);
        expect(glyphX).toBeLessThan(700);
      }
      expect(
        flags.filter(({ x, kind }) => !placed.some((each) => each.kind === kind && Math.abs(each.x - x) < 4 * GLYPH)),
      ).toEqual([]);
    }),
    { seed: 20261229 },
  );
});

test('the lag in seconds is the age of the oldest WAL that is not applied, and a copy ends at its pace so far', () => {
  const history = new History();
  const sample = (second, applied, written, copied?) =>
    history.add({ time: 1000 * second, appliedLsn: BigInt(applied), lagBytes: written - applied, copied });
  sample(0, 0, 10);
  sample(2, 0, 20);
  expect(history.delay()).toEqual({ milliseconds: 2000, isAtLeast: true });
  sample(4, 10, 30, 0.1);
  sample(7, 15, 40, 0.4);
  expect([history.delay(), Math.round(history.copyTimeLeft())]).toEqual([
    { milliseconds: 5000, isAtLeast: false },
    6000,
  ]);
  sample(8, 50, 50);
  expect([history.delay(), history.copyTimeLeft()]).toEqual([{ milliseconds: 0, isAtLeast: false }, undefined]);
});
